"""What the user of each command sees of Ctrl-C, a closed pipe, a full disk and a bad cache. Needs no network."""

import contextlib
import ctypes.util
import functools
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
import test_moondream
import test_siglip
import test_text_commands
from encoder_api import HAS_SIMULATOR
from gguf_files import make_folder
from model_api import BUILD
from test_models import LLAMA
from vision_files import photo

WICK = str(BUILD / "wick")
ENDLESS = 1_000_000
TEXT = "the cat sat on the mat. " * 20 + "\n"
COMMANDS = {
    "generate": "--cpu -m llama --prompt the --max-tokens 3",
    "chat": "--cpu -m llama --prompt the --max-tokens 3",
    "tokenize": "-m llama -s the",
    "ner": "--cpu -m ner -s the",
    "classify": "--cpu -m classify -s the",
    "embed": "--cpu -m embed -s the",
    "zero-shot": "--cpu -m siglip --image a.png --label cat",
    "describe": "--cpu -m moondream --image a.png --max-tokens 3",
    "quantize": "-m llama -o {out}/a.gguf --json",
    "perplexity": "--cpu -m llama --input text --context 16",
    "bench": "--cpu -m llama --prompt-tokens 4 --new-tokens 2",
    "finetune": "--cpu -m llama --input text --context 8 --steps 1 -o {out}/tuned",
    "inspect": "llama",
    "devices": "",
    "selftest": "--device cpu --sample 100",
}


@pytest.fixture(scope="module", autouse=True)
def root(tmp_path_factory):
    """The working folder, with a model of each kind. The Llama has no end token."""
    folder = tmp_path_factory.mktemp("mishaps")
    make_folder(folder / "llama", LLAMA | {"max_position_embeddings": ENDLESS})
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        settings = json.loads((folder / "llama" / name).read_text())
        settings.pop("eos_token", None)
        settings |= {"eos_token_id": None, "chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}
        (folder / "llama" / name).write_text(json.dumps(settings))

    for task in ("ner", "classify", "embed"):
        test_text_commands.make(folder / task, task)
    test_siglip.make_siglip(folder / "siglip", test_siglip.CONFIG)
    (folder / "moondream").mkdir()
    test_moondream.make_moondream().save(folder / "moondream")
    photo(40, 30).save(folder / "a.png")
    (folder / "text").write_text(TEXT)
    (folder / "long").write_text(TEXT * 2000)
    with contextlib.chdir(folder):
        yield folder


def run(line, stdout=subprocess.PIPE, before=(), **how):
    words = [*before, WICK, *line.split()]
    return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, text=True, **how)


def limit_files(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def assert_fails(result, words):
    assert result.returncode == 1 and words in result.stderr, result.stderr
    assert result.stderr.splitlines()[-1].startswith("wick: ")


def test_every_command_is_listed():
    listed = run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    assert {line.split()[0] for line in listed.splitlines()} - {"completion"} == set(COMMANDS)


@pytest.mark.parametrize("flags", ["", "--json"])
@pytest.mark.parametrize("name", [*COMMANDS, "--help", "--version"])
def test_output_that_cannot_be_written(tmp_path, name, flags):
    def line(place):
        (tmp_path / place).mkdir()
        return f"{name} {COMMANDS[name].format(out=tmp_path / place)} {flags}" if name in COMMANDS else name

    reader, writer = os.pipe()
    os.close(reader)
    assert_fails(run(line("pipe"), writer), "cannot write the output: the program that was reading it has closed")
    os.close(writer)
    assert_fails(run(line("closed"), None, preexec_fn=lambda: os.close(1)), "cannot write the output: Bad file")
    if sys.platform == "linux":
        with open("/dev/full", "w") as full:
            assert_fails(run(line("full"), full), "cannot write the output: No space left on device")

    made = {"quantize": "a.gguf", "finetune": "tuned/model.safetensors"}.get(name)
    assert not made or (tmp_path / "pipe" / made).read_bytes() == (tmp_path / "closed" / made).read_bytes()


def test_results_before_a_full_disk_stay(tmp_path):
    whole = run("tokenize -m llama --input long").stdout
    with open(tmp_path / "ids", "w") as output:
        assert_fails(run("tokenize -m llama --input long", output, preexec_fn=limit_files(5000)), "File too large")
    assert (tmp_path / "ids").read_text() == whole[:5000]


def test_progress_never_lands_in_a_file(tmp_path):
    run(f"quantize -m llama -o {tmp_path}/usual", check=True)
    for first in range(3):
        run(f"quantize -m llama -o {tmp_path}/other", preexec_fn=functools.partial(os.closerange, first, 3), check=True)
        assert (tmp_path / "other").read_bytes() == (tmp_path / "usual").read_bytes()


def test_a_full_disk_under_finetune_keeps_the_run(tmp_path):
    line = "finetune --cpu -m llama --input text --context 8 --steps 2 --lora --lora-rank 1 -o "
    run(line + str(tmp_path / "whole"), check=True)

    room = (tmp_path / "whole/model.safetensors").stat().st_size // 2
    assert_fails(run(line + str(tmp_path / "parts"), preexec_fn=limit_files(room)), "the checkpoint is safe")
    assert "Resuming after step 2" in run(line + str(tmp_path / "parts"), check=True).stderr
    assert (tmp_path / "parts/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


def test_a_full_disk_under_a_trace_keeps_the_result_and_a_trace_that_opens(tmp_path):
    line = "generate --cpu -m llama --prompt the --max-tokens 50 --temperature 0"
    result = run(f"{line} --trace {tmp_path}/trace", preexec_fn=limit_files(100_000))
    assert_fails(result, "File too large; it holds only the events before that")
    assert result.stdout == run(line).stdout
    assert len(json.loads((tmp_path / "trace").read_text())["traceEvents"]) > 100


def mounted(command):
    """Words that run a program after `command`, whose mounts only that program sees."""
    before = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{command} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*before, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a test mount a disk of its own")
    return before


@pytest.mark.parametrize(
    ("name", "words"), [("quantize", "No space left on device"), ("finetune", "and the model and its checkpoint need")]
)
def test_a_disk_that_is_too_small(tmp_path, name, words):
    before = mounted(f"mount -t tmpfs -o size=64k none {tmp_path}")
    assert_fails(run(f"{name} {COMMANDS[name].format(out=tmp_path)}", before=before), words)


def test_a_read_only_hub_cache(tmp_path):
    model = tmp_path / "models--acme--llama"
    shutil.copytree("llama", model / "snapshots" / ("1" * 40))
    (model / "refs").mkdir()
    (model / "refs/main").write_text("1" * 40)

    line = "generate --cpu --prompt the --max-tokens 5 --temperature 0 -m "
    how = {"env": os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}}
    before = mounted(f"mount --bind {tmp_path} {tmp_path} && mount -o remount,bind,ro {tmp_path}")
    assert run(line + "acme/llama", before=before, check=True, **how).stdout == run(line + "llama").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="it hides libraries by Linux's LD_LIBRARY_PATH")
def test_a_cached_model_with_another_libcrypto_or_none(tmp_path):
    model = tmp_path / "models--acme--llama"
    snapshot = shutil.copytree("llama", model / "snapshots" / ("1" * 40))
    (model / "refs").mkdir()
    (model / "refs/main").write_text("1" * 40)
    (model / ("0" * 40)).write_text("{{ messages[0].content }}")  # which is not its hash
    (snapshot / "chat_template.jinja").symlink_to(model / ("0" * 40))

    line = "chat --cpu --prompt the --max-tokens 5 --temperature 0 -m "
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "LD_LIBRARY_PATH": str(tmp_path)}
    for version in ("1.1", "3", "4"):
        (tmp_path / f"libcrypto.so.{version}").touch()
    assert run(line + "acme/llama", check=True, env=environment).stdout == run(line + "llama").stdout

    installed = subprocess.check_output(["cc", "-print-file-name=" + ctypes.util.find_library("crypto")], text=True)
    shutil.copy(installed.strip(), tmp_path / "libcrypto.so.4")
    assert_fails(run(line + "acme/llama", env=environment), "chat_template.jinja is damaged")


@HAS_SIMULATOR
def test_a_kernel_cache_that_is_damaged_read_only_or_full(tmp_path, child_environment):
    def check(before=()):
        code = "import wick; print(wick.tensor(3.0).to('metal-sim').neg().item())"
        environment = child_environment | {"WICK_CACHE": str(tmp_path)}
        result = subprocess.run([*before, sys.executable, "-c", code], env=environment, capture_output=True)
        assert (result.stdout, result.stderr) == (b"-3.0\n", b"")

    check()
    entries = {path: path.read_bytes()[:100] for path in tmp_path.rglob("*") if path.is_file()}
    assert entries
    for path, start in entries.items():
        path.write_bytes(start)

    check(mounted(f"mount --bind {tmp_path} {tmp_path} && mount -o remount,bind,ro {tmp_path}"))
    check(mounted(f"mount -t tmpfs -o size=4k none {tmp_path}"))
    check()
    assert all(path.stat().st_size > 100 for path in entries)


# Ctrl-C


@contextlib.contextmanager
def started(line, **streams):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(
        [WICK, *line.split()], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), bufsize=0, **streams
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(child, holds):
    while not holds():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.002)


def interrupt(child, number=signal.SIGINT):
    """The rest of its output, and its last line of error. Its input stays open."""
    child.send_signal(number)
    output = child.stdout.read().decode()
    assert child.wait() == -number
    return output, child.stderr.read().decode().splitlines()[-1]


def has_grown(trace, size=1 << 20):
    return lambda: trace.exists() and trace.stat().st_size > size


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_a_stream(number):
    line = "generate --cpu -m llama --prompt the --temperature 0 --max-tokens "
    with started(line + str(ENDLESS)) as child:
        start = child.stdout.read(1)
        _, error = interrupt(child, number)
    assert error.startswith("wick: interrupted")
    assert run(line + "5").stdout.encode().startswith(start)


def test_ctrl_c_too_late_to_stop_the_work_still_stops_a_shells_loop():
    """It has more to write than its pipe holds, and no check left."""
    with started("tokenize -m llama" + " -s the,cat,sat,on" * 10_000) as child:
        assert child.stdout.read(1)
        _, error = interrupt(child)
    assert error.startswith("wick: interrupted")


def test_ctrl_c_gives_the_batch_so_far_and_a_whole_trace(tmp_path):
    (tmp_path / "prompts").write_text("the\ncat\n")
    line = f"generate --cpu -m llama --prompts {tmp_path}/prompts --temperature 0 --json --max-tokens "
    with started(f"{line}{ENDLESS} --trace {tmp_path}/trace") as child:
        wait_until(child, has_grown(tmp_path / "trace"))
        output, error = interrupt(child)

    assert error == "wick: interrupted, with 2 texts unfinished"
    results = [json.loads(each) for each in output.splitlines()]
    for result, whole in zip(results, run(line + "10").stdout.splitlines(), strict=True):
        assert result["finish_reason"] == "stopped" and result["tokens"][:10] == json.loads(whole)["tokens"]

    # The last step's ops are there too.
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert sum(event["name"] == "graph" for event in events) >= len(results[1]["tokens"]) - 1


def test_ctrl_c_gives_the_perplexity_so_far(tmp_path):
    with started(f"perplexity --cpu -m llama --input long --context 8 --trace {tmp_path}/trace") as child:
        wait_until(child, has_grown(tmp_path / "trace"))
        output, error = interrupt(child)
    assert not output and error.startswith("wick: interrupted after window ") and error.endswith(" so far")


@pytest.mark.parametrize("line", ["tokenize -m llama", "embed --cpu -m embed", "chat --cpu -m llama --max-tokens 2"])
def test_ctrl_c_while_input_is_awaited(line):
    with started(line + " --json") as child:
        child.stdin.write(b"the cat\n")
        assert json.loads(child.stdout.readline())
        output, error = interrupt(child)
    assert not output and error in ("wick: standard input, line 2: interrupted", "wick: interrupted")


def test_ctrl_c_stops_a_reply_and_not_the_chat():
    keyboard, terminal = pty.openpty()
    with started(f"chat --cpu -m llama --temperature 0 --max-tokens {ENDLESS}", stdin=terminal) as child:
        for _ in range(2):
            os.write(keyboard, b"the cat\n")
            assert child.stdout.read(1)
            child.send_signal(signal.SIGINT)
            while b"the reply was stopped" not in (line := child.stderr.readline()):
                assert line
            assert child.stdout.read(1 << 20).endswith(b"\n")
        assert "interrupted" in interrupt(child)[1]
    os.close(keyboard)
    os.close(terminal)


@contextlib.contextmanager
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while os.write(writer, b"\n" * 512):
            pass
    os.set_blocking(writer, True)
    with open(reader, "rb") as source, open(writer, "wb") as sink:
        yield source, sink


def test_ctrl_c_leaves_the_file_that_quantize_would_replace(tmp_path):
    (tmp_path / "a.gguf").write_text("the earlier one")
    with full_pipe() as (source, sink), started(f"quantize -m llama -o {tmp_path}/a.gguf", stderr=sink) as child:
        sink.close()
        wait_until(child, lambda: len(list(tmp_path.iterdir())) == 2)  # it cannot get past its first line of progress
        child.send_signal(signal.SIGINT)
        assert source.read().endswith(b"was stopped, and nothing was saved\n")
        assert child.wait() == -signal.SIGINT
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the earlier one"]


def test_a_command_that_is_stuck_ends_all_the_same(tmp_path):
    """Each has more to write than its pipe holds. embed has results to keep, and so needs a second Ctrl-C."""
    (tmp_path / "line").write_text(TEXT.strip() * 300)
    (tmp_path / "lines").write_text("a\n" * 2000)
    with (
        started(f"tokenize -m llama --input {tmp_path}/line") as losing,
        started(f"embed --cpu -m embed --input {tmp_path}/lines") as keeping,
    ):
        for child in (losing, keeping):
            assert child.stdout.read(1)
            child.send_signal(signal.SIGINT)

        assert b"another Ctrl-C stops at once" in keeping.stderr.readline()
        keeping.send_signal(signal.SIGINT)
        for child in (losing, keeping):
            assert child.wait() == -signal.SIGINT and child.stderr.read() == b"wick: interrupted\n"
