"""Describes the C API and its binary layout, and records them in api.txt, unless that would break a program.

Usage: api.py BUILD_FOLDER

A description maps "KIND NAME" to what a program may rely on. Of the kinds, `private` alone promises nothing: it is an
exported function that no public header declares.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Api = dict[str, str]

RECORD = Path(__file__).with_name("api.txt")
INCLUDE = Path(__file__).parents[2] / "include"
HEADING = "# The C API and its layout on 64-bit systems. `make generate` adds to it; see docs/compatibility.md.\n"

# Only Wick makes these, and it hands them out by pointer, one at a time.
MADE_BY_WICK = {"wk_entity", "wk_gradient_call", "wk_trace_row"}


def output_of(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def defined_symbols(library: Path) -> set[str]:
    """The names that a library puts into a program's link."""
    scope = "-D" if ".so" in library.suffixes else "-g"
    rows = [line.split() for line in output_of("nm", scope, "--defined-only", library).splitlines()]
    names = {row[2] for row in rows if len(row) == 3}
    return {name.removeprefix("_") for name in names} if sys.platform == "darwin" else names


def exports_of(folder: Path) -> dict[str, str]:
    """The library that exports each symbol."""
    suffix = ".dylib" if sys.platform == "darwin" else ".so"
    libraries = ("libwick", "libwick-models")
    return {name: library for library in libraries for name in defined_symbols(folder / (library + suffix))}


def type_of(node: dict[str, Any]) -> str:
    return node["type"]["qualType"].replace("_Bool", "bool")


def declared_in(node: dict[str, Any], exports: dict[str, str]) -> list[tuple[str, str, str]]:
    """The entries for one declaration: a key, a text, and a C expression for the text's "{}", or "0"."""
    name = node.get("name", "")
    inner = node.get("inner", [])

    if node["kind"] == "EnumDecl":
        where = f" in {name}" if name else ""
        constants = [each["name"] for each in inner if each["kind"] == "EnumConstantDecl"]
        return [(f"constant {each}", "{}" + where, each) for each in constants if each.startswith("WK_")]
    if not name.startswith("wk_"):
        return []

    if node["kind"] == "FunctionDecl":
        if name not in exports:
            raise ValueError(f"{name} is declared, but no library exports it")
        return [(f"function {name}", f"{exports[name]}, {type_of(node)}", "0")]
    if node["kind"] == "TypedefDecl":
        return [(f"type {name}", type_of(node), "0")]
    if node["kind"] == "RecordDecl" and node.get("completeDefinition"):
        return [(f"struct {name}", "{} bytes", f"sizeof({name})")] + [
            (f"field {name}.{field['name']}", f"at {{}}, {type_of(field)}", f"offsetof({name}, {field['name']})")
            for field in inner
            if field["kind"] == "FieldDecl"
        ]
    return []


def evaluate(clang: list[str], expressions: list[str]) -> list[str]:
    lines = "".join(f'printf("%lld\\n", (long long){expression});\n' for expression in expressions)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "values")
        output_of(*clang, "-o", program, text=f"#include <stdio.h>\n#include <wick/wick.h>\nint main(void) {{{lines}}}")
        return output_of(program).split()


def describe(include: Path, exports: dict[str, str]) -> Api:
    clang = [shutil.which("clang-19") or "clang", "-std=c11", f"-I{include}", "-xc", "-"]
    headers = sorted(path.name for path in include.glob("wick/*.h"))
    source = "".join(f"#include <wick/{header}>\n" for header in headers)

    tree = json.loads(output_of(*clang, "-fsyntax-only", "-Xclang", "-ast-dump=json", text=source))
    entries = [entry for node in tree["inner"] for entry in declared_in(node, exports)]
    values = evaluate(clang, [expression for _, _, expression in entries])
    api = {key: text.format(value) for (key, text, _), value in zip(entries, values, strict=True)}

    macros = re.findall(r"^#define (WK_\w+)(\(.*?\))?", output_of(*clang, "-E", "-dM", text=source), re.MULTILINE)
    api |= {f"macro {name}": parameters or "plain" for name, parameters in macros}
    api |= {f"header wick/{header}": "installed" for header in headers}
    api |= {f"private {name}": library for name, library in exports.items() if f"function {name}" not in api}
    return api


def number_in(text: str) -> int:
    return int(re.findall(r"\d+", text)[0])


def breaks(old: Api, new: Api) -> list[str]:
    """Why a program that was written or compiled for `old` could fail with `new`."""

    def is_options(struct: str) -> bool:
        return old.get(f"field {struct}.size") == "at 0, size_t"

    reasons = []
    for key, text in old.items():
        kind, name = key.split()
        if kind == "private" or new.get(key) == text:
            continue
        if key not in new:
            reasons.append(f"{key} is gone")
        elif kind != "struct" or not (is_options(name) or name in MADE_BY_WICK):
            reasons.append(f"{key} was '{text}' and is '{new[key]}'")

    for key in sorted(new.keys() - old.keys()):
        kind, name = key.split()
        struct = name.partition(".")[0]
        size = old.get(f"struct {struct}")
        if kind != "field" or not size or struct in MADE_BY_WICK:
            continue
        if not is_options(struct):
            reasons.append(f"{key} is new, but {struct} has no size field and cannot grow")
        elif number_in(new[key]) < number_in(size):
            reasons.append(f"{key} lies in the {size} of older programs, which leave it unset; align it to 8 bytes")
    return reasons


def read_record() -> Api:
    rows = [line.partition(": ") for line in RECORD.read_text().splitlines() if not line.startswith("#")]
    return {key: text for key, _, text in rows}


def write_record(api: Api) -> None:
    # A struct's fields follow it, in their own order.
    def place(key: str) -> tuple[str, str]:
        kind, name = key.split()
        return ("struct", name.partition(".")[0]) if kind == "field" else (kind, name)

    RECORD.write_text(HEADING + "".join(f"{key}: {api[key]}\n" for key in sorted(api, key=place)))


def main() -> None:
    api = describe(INCLUDE, exports_of(Path(sys.argv[1])))
    if reasons := breaks(read_record(), api):
        sys.exit("This change would break programs:\n  " + "\n  ".join(reasons))
    write_record(api)


if __name__ == "__main__":
    main()
