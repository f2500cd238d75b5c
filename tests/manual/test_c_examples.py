"""Every C and C++ example of the manual builds without a warning, runs, and prints what its page shows."""

import itertools
import shlex
import subprocess

import pytest
from model_api import BUILD
from pages import ROOT, assert_shows, examples_in

HERE = ROOT / "tests/manual"
STRICT = ["-Wall", "-Wextra", "-Werror"]
COMPILERS = {"c": ["cc", "-std=c11"], "cpp": ["c++", "-std=c++17"]}
PROGRAMS = [example for example in examples_in("c", "cpp") if "int main(" in example.code]

# A page's fragments are PAGE_1, PAGE_2 and so on.
FRAGMENTS = {
    f"{page.stem.replace('-', '_')}_{number}": example
    for page, group in itertools.groupby(examples_in("c"), key=lambda example: example.page)
    for number, example in enumerate((each for each in group if each not in PROGRAMS), 1)
}

# How the guide says to build first.c, but for the compiler's name.
(GUIDE_FLAGS,) = (
    example.code.strip().removeprefix("cc ") for example in examples_in("sh") if example.code.startswith("cc first.c")
)


def with_its_place(example):
    return f'#line {example.line} "{example.page.relative_to(ROOT)}"\n{example.code}'


def compile_in(folder, command):
    result = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_run(example, folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr

    # An example may fail on purpose, and then its page shows the message.
    last_error = (folder / "last-error").read_text()
    assert last_error in (example.output or ""), last_error
    if example.output is not None:
        assert_shows(example.output, result.stdout)


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    """Linked into each program, to leave its last error in a file."""
    path = tmp_path_factory.mktemp("watcher") / "watcher.o"
    subprocess.run(["cc", *STRICT, "-c", HERE / "last_error.c", "-I", ROOT / "include", "-o", path], check=True)
    return str(path)


@pytest.mark.parametrize("example", PROGRAMS, ids=str)
def test_a_whole_program(example, folder, watcher):
    (folder / "first.c").write_text(with_its_place(example))
    compile_in(folder, f"{shlex.join([*COMPILERS[example.language], *STRICT, watcher])} {GUIDE_FLAGS}")
    check_run(example, folder, "./first")


@pytest.fixture(scope="module")
def frames(tmp_path_factory, watcher):
    top = tmp_path_factory.mktemp("frames")
    (top / "include").symlink_to(ROOT / "include")
    (top / "build").symlink_to(BUILD)
    for name, example in FRAGMENTS.items():
        (top / f"{name}.c").write_text(with_its_place(example))

    calls = "".join(f'    if (strcmp(argv[1], "{name}") == 0) {name}();\n' for name in FRAGMENTS)
    main = f"int main(int argc, char **argv) {{\n    if (argc != 2 || begin() != WK_OK) return 1;\n{calls}}}\n"
    (top / "first.c").write_text(f'#include "frames.c"\n{main}')
    compile_in(top, f"{shlex.join([*COMPILERS['c'], *STRICT, watcher, '-I.', f'-I{HERE}'])} {GUIDE_FLAGS} -lm")
    return top / "first"


def test_each_fragment_has_a_frame():
    text = (HERE / "frames.c").read_text()
    assert [f"{example} needs {name}" for name, example in FRAGMENTS.items() if f'"{name}.c"' not in text] == []


@pytest.mark.parametrize("name", FRAGMENTS)
def test_a_fragment_in_its_frame(name, folder, frames):
    check_run(FRAGMENTS[name], folder, frames, name)
