"""Lists the package's public names with their signatures. Run it to record them in public_surface.txt."""

import ast
import inspect
import types
from pathlib import Path

import wick

RECORD = Path(__file__).with_suffix(".txt")


def members(owner):
    """A class's leave out what it inherits from a public class, or from Python's."""
    if isinstance(owner, types.ModuleType):
        names = set(dir(owner))
    else:
        hidden = [each for each in owner.__mro__[1:] if each.__name__.startswith("_") or "._" in each.__module__]
        shown = [each for each in owner.__mro__[1:] if each not in hidden and each.__module__.startswith("wick")]
        own = [owner, *(each for each in hidden if not any(issubclass(other, each) for other in shown))]
        names = {name for each in own for name in vars(each)}
    return sorted(name for name in names if not name.startswith("_") and hasattr(owner, name))


def walk(owner=wick, path="wick"):
    for name in members(owner):
        value = getattr(owner, name)
        yield f"{path}.{name}", value
        if isinstance(value, types.ModuleType) or (isinstance(value, type) and value.__module__.startswith("wick")):
            yield from walk(value, f"{path}.{name}")


class _Text(str):
    __repr__ = str.__str__


def _of_binding(function):
    text, _, takes_out = wick._C._signatures[function.__name__]
    if takes_out and inspect.isbuiltin(function):
        text += ", out=None" if "*" in text else ", *, out=None"

    arguments = ast.parse(f"def f({text.replace('*dim: Shape | None = None', '*dim')}): ...").body[0].args
    for each in ast.walk(arguments):
        each.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: 0"))


def signature(value):
    """Without annotations; or None, for what has none of Wick's making."""
    if (inspect.isbuiltin(value) or inspect.ismethoddescriptor(value)) and value.__name__ in wick._C._signatures:
        return _of_binding(value)
    if isinstance(value, type):
        makers = (vars(each).get(name) for each in value.__mro__ for name in ("__init__", "__new__"))
        functions = filter(inspect.isfunction, (getattr(each, "__func__", each) for each in makers))
        maker = next((each for each in functions if each.__module__.startswith("wick")), None)
        value = maker and types.MethodType(maker, value)
    if not inspect.isfunction(value) and not inspect.ismethod(value):
        return None

    def plain(each):
        default = _Text(each.default.__name__) if inspect.isfunction(each.default) else each.default
        return each.replace(annotation=each.empty, default=default)

    parameters = [plain(each) for each in inspect.signature(value).parameters.values()]
    if value.__code__.co_filename == wick._keywords.__file__:
        parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))
    return inspect.Signature(parameters)


def listing():
    return "".join(f"{name}{signature(value) or ''}\n" for name, value in walk())


if __name__ == "__main__":
    RECORD.write_text(listing())
