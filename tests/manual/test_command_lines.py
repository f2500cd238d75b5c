"""The manual's command lines and flags are those of the real command, and the examples in its help run too."""

import functools
import re
import shlex
import subprocess

import pytest
from gguf_files import run
from pages import PAGES, ROOT, assert_shows, examples_in, prose_of, quoted_in

# A line with one of these needs a GPU, another tool, a file that only the reader has, or minutes of compiling.
ONLY_PARSED = ("wick selftest\n", "--device metal", "--metal-capture", "nsys ", "mpirun ", "OWNER/MODEL", "stories15M")
CALL = re.compile(r"(?:^| )(?:build/)?wick ([a-z].*)|^.*make run ARGS=\"(.*)\"")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
FLAG_PAGES = [ROOT / "docs/commands.md", ROOT / "docs/finetuning.md"]


@functools.cache
def help_of(*command):
    result = run(*command, "--help")
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def commands():
    return re.findall(r"^  ([a-z-]+) ", help_of(), re.MULTILINE)


def words_of(line):
    """What follows the command's name in a line of the shell, up to any pipe or redirection; or None."""
    found = CALL.search(re.split(r" \\?[|>] ", line)[0])
    return shlex.split(found[1] or found[2], comments=True) if found else None


def assert_parses(words):
    """The command reads its flags up to --help, and refuses any that is wrong."""
    result = run(*words, "--help")
    assert result.returncode == 0, f"{words}: {result.stderr.decode()}"


def run_in(folder, words):
    command = [folder / "build/wick", *words]
    result = subprocess.run(command, cwd=folder, input="Hello\n", capture_output=True, encoding="utf-8")
    assert result.returncode == 0, f"{words}: {result.stderr}"
    return result.stdout


CALLS = [example for example in examples_in("sh") if any(map(words_of, example.code.splitlines()))]


@pytest.mark.parametrize("example", CALLS, ids=str)
def test_a_block_of_commands(example, folder):
    printed = ""
    for line in example.code.splitlines(keepends=True):
        if words := words_of(line):
            assert_parses(words)
            printed += "" if any(mark in line for mark in ONLY_PARSED) else run_in(folder, words)
    if example.output is not None:
        assert_shows(example.output, printed)


def test_the_examples_in_the_help(folder):
    examples = [line for name in commands() for line in help_of(name).partition("\nExample:\n")[2].splitlines()]
    assert len(examples) >= 14
    for line in examples:
        run_in(folder, words_of(line))


def test_the_commands_in_the_prose():
    calls = [words_of(span) for page in PAGES for span in quoted_in(page) if span.startswith(("wick ", "build/wick "))]
    assert len(calls) > 20
    for words in filter(None, calls):
        # A word in capitals stands for a value, so only the names around it can be checked.
        assert words[0] in commands(), words
        assert set(FLAG.findall(" ".join(words))) <= set(FLAG.findall(help_of(words[0]))), words


def test_every_command_and_flag_is_described_and_no_other():
    text = "".join(map(prose_of, FLAG_PAGES))
    headings = " ".join(re.findall(r"^## (.*)", prose_of(FLAG_PAGES[0]), re.MULTILINE))
    assert set(commands()) <= set(re.findall(r"[a-z-]+", headings))

    flags = {flag for name in commands() for flag in FLAG.findall(help_of(name))}
    assert set(FLAG.findall(text)) - {"--version"} == flags


def test_a_default_in_a_table_is_the_command_s():
    """Of the rows that start with one flag and end with a number. A flag's name may serve several commands."""
    helps = "".join(map(help_of, commands()))
    defaults = set(re.findall(r"(--[a-z-]+) [A-Z]+ .*\(default: (-?[\d.]+)\)", helps))
    rows = re.findall(r"^\| `(--[a-z-]+)` \|.*\| (-?[\d.]+) \|$", "".join(map(prose_of, FLAG_PAGES)), re.MULTILINE)
    assert len(rows) > 15 and set(rows) <= defaults
