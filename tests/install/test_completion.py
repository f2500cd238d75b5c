"""The installed completions in real shells. What they should offer is read from the command's help and its errors."""

import os
import pty
import re
import select
import subprocess
from contextlib import contextmanager

import pytest

# Tab puts every candidate on the line, and `wick` prints the line.
ECHO = "wick() { printf '<%s>' \"$@\"; printf '%s%s\\n' EN D; }"
ZSH_TAB = "_every() { _main_complete; compstate[insert]=all; }; zle -C every complete-word _every; bindkey '^I' every"


@contextmanager
def terminal(command, setup, folder):
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "TERM": "dumb", "INPUTRC": os.devnull}
    shell = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=environment, start_new_session=True
    )

    def enter(keys):
        os.write(ours, keys.encode() + b"\n")
        seen = b""
        while b"END" not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 65536)
        return re.findall(r"<([^<>]*)>", seen.decode().partition("END")[0].rpartition("\n")[2])

    def complete(line):
        words = enter(f"wick {line}\t")[line.count(" ") :]
        return [word for word in words if word != line.split(" ")[-1]]

    try:
        enter(f"{setup}; {ECHO}; wick")
        yield complete
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


@contextmanager
def fish(prefix, folder):
    def complete(line):
        script = "set fish_complete_path $argv[1]; complete -C $argv[2]"
        command = ["fish", "--no-config", "-c", script, prefix / "share/fish/vendor_completions.d", f"wick {line}"]
        environment = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(folder.parent)}
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
        assert ran.stderr == ""
        return [row.split("\t")[0] for row in ran.stdout.splitlines()]

    yield complete


@pytest.fixture(scope="module", params=["bash", "zsh", "zsh-sourced", "fish"])
def offered(request, prefix, tmp_path_factory):
    """What a shell offers at the end of a line, in a folder that has one file and one folder."""
    folder = tmp_path_factory.mktemp("home") / "work"
    (folder / "models").mkdir(parents=True)
    (folder / "my notes.txt").touch()

    start_zsh = f"autoload compinit; compinit -u -D; {ZSH_TAB}"
    if request.param == "bash":
        setup = f"source {prefix}/share/bash-completion/completions/wick; bind TAB:insert-completions"
        shell = terminal(["bash", "--norc", "-i"], setup, folder)
    elif request.param == "zsh":
        shell = terminal(["zsh", "-fi"], f"fpath+={prefix}/share/zsh/site-functions; {start_zsh}", folder)
    elif request.param == "zsh-sourced":
        shell = terminal(["zsh", "-fi"], f'{start_zsh}; eval "$({prefix}/bin/wick completion zsh)"', folder)
    else:
        shell = fish(prefix, folder)

    with shell as complete:
        yield lambda line: {word.removesuffix("=").split("=")[-1].rstrip("/") for word in complete(line)}


@pytest.fixture(scope="module")
def wick(prefix):
    return lambda *words: subprocess.run([prefix / "bin/wick", *words], capture_output=True, text=True)


def commands_of(wick):
    return set(re.findall(r"^  ([a-z-]+) ", wick("--help").stdout, re.MULTILINE))


def test_commands(offered, wick):
    assert {"generate", "zero-shot", "completion"} < commands_of(wick)
    assert offered("") == commands_of(wick) | {"help"}
    assert offered("help ze") == {"zero-shot"}
    assert offered("--v") == {"--version"}


def test_every_flag_of_every_command(offered, wick):
    for command in commands_of(wick):
        flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", wick(command, "--help").stdout, re.MULTILINE))
        assert "--help" in flags
        assert offered(f"{command} --") == flags, command


def test_flags_follow_values_and_may_repeat(offered):
    assert offered("generate --prompt chat --cpu --max") == {"--max-tokens"}
    assert offered("zero-shot --label cat --lab") == {"--label"}


def test_values(offered, wick):
    for command, flag in [("quantize", "--type"), ("chat", "--quantize"), ("chat", "--dtype")]:
        known = re.search(r"takes (?:one of )?(.*), not", wick(command, flag, "x").stderr)[1]
        assert offered(f"{command} {flag} ") == set(re.split(", | or ", known))

    refusal = wick("finetune", "--input", "a", "-o", "b", "--schedule", "x").stderr
    assert offered("finetune --schedule ") == set(re.split(", | or ", re.search(r"takes (.*), not", refusal)[1]))
    assert offered("chat --dtype=b") == {"bf16"}
    assert offered("chat --dtype=") == {"f32", "f16", "bf16"}
    assert offered("bench --device c") == {"cpu", "cuda"}
    assert offered("completion ") == {"bash", "zsh", "fish"}


def test_files_are_offered_only_where_they_fit(offered):
    for line in ["chat -m m", "chat --model m", "tokenize --input=m", "inspect m"]:
        assert offered(line) == {"models", "my notes.txt"}, line
    assert offered("finetune -o m") == {"models"}
    assert offered("generate --prompt m") == set()
    assert offered("generate --top-k ") == set()


@pytest.mark.parametrize("words, message", [([], "give a shell"), (["csh"], "bash, zsh and fish, not 'csh'")])
def test_a_wrong_call(wick, words, message):
    ran = wick("completion", *words)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert message in ran.stderr
