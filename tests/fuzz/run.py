"""Runs each fuzz target for so many seconds of CPU time, and fails if any finds something.

The corpus of each target stays in BUILD/corpus, so a run goes on from the last. A finding lands in BUILD/findings, and
`BUILD/wick-fuzz --target=NAME FILE` shows it again.
"""

import argparse
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The sources whose string literals make up each target's dictionary, and the target's longest input.
TARGETS = {
    "safetensors": ("formats/safetensors.c formats/weights_*.c", 2048),
    "gguf": ("formats/gguf_*.c models/gguf_[cns]*.c text/*gguf*.c", 12288),
    "pickle": ("formats/pytorch/*.c", 4096),
    "npy": ("formats/np[yz].c", 1024),
    "tokenizer": ("text/*.c", 6144),
    "spm": ("text/families*.c text/settings.c", 8192),
    "config": ("models/*.c models/encoders/*.c formats/image/processor.c", 24576),
    "llama2c": ("formats/llama2c*.c", 6144),
    "jinja": ("text/jinja/*.c text/chat*.c", 2048),
    "image": ("formats/image/*.c", 2048),
    "calls": ("", 200),
}

# From so small an input, each of these counts as a finding.
LIMITS = ["-timeout=20", "-malloc_limit_mb=256", "-rss_limit_mb=2048"]


def dictionary(patterns):
    text = "".join(path.read_text() for pattern in patterns.split() for path in ROOT.glob(f"src/{pattern}"))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r"#include.*|//.*", "", text))
    names = [literal for literal in literals if not re.search(r"%[\w.]|[,:;] ", literal)]  # and no messages
    words = {word for name in names for word in re.findall(r"[\w.<>|/-]{2,60}", name, re.ASCII)}
    return "".join(f'"{word}"\n' for word in sorted(words | {"../", "{{", "}}", "{%", "%}"}))


def write_missing_seeds(build, names):
    for name in names:
        if not (build / "seeds" / name).exists():
            import seeds  # takes seconds, as it brings in PyTorch

            with tempfile.TemporaryDirectory() as scratch:
                seeds.write_seeds(name, build / "seeds" / name, Path(scratch))


def fuzz(build, name, seconds):
    """Returns whether nothing was found."""
    patterns, longest = TARGETS[name]
    corpus, log, words = build / "corpus" / name, build / f"{name}.log", build / f"{name}.dict"
    corpus.mkdir(parents=True, exist_ok=True)
    words.write_text(dictionary(patterns))

    command = [build / "wick-fuzz", f"--target={name}", f"-dict={words}", f"-max_len={longest}", *LIMITS]
    command += [f"-artifact_prefix={build}/findings/{name}-", corpus, build / "seeds" / name]

    # The calls reach so many rare edges that weighing inputs by them would take half of the time.
    command.append("-entropic=0" if name == "calls" else "-entropic_scale_per_exec_time=1")
    with log.open("w") as output, tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        settings = {"TMPDIR": scratch, "UBSAN_OPTIONS": "print_stacktrace=1", "ASAN_OPTIONS": "quarantine_size_mb=32"}
        process = subprocess.Popen(command, stderr=output, env=os.environ | settings)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds, seconds + 60))
        _, status, usage = os.wait4(process.pid, 0)

    text = log.read_text(errors="replace")
    runs, edges = (re.findall(r"^#(\d+)\s.* cov: (\d+)", text, re.MULTILINE) or [(0, 0)])[-1]
    is_clean = os.waitstatus_to_exitcode(status) == -signal.SIGXCPU
    verdict = "nothing found" if is_clean else f"FAILED, see {log}"
    print(f"{name}: {usage.ru_utime + usage.ru_stime:.0f} s, {runs} inputs, {edges} edges; {verdict}", flush=True)
    return is_clean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--build", type=Path, default="build-fuzz")
    parser.add_argument("--seconds", type=int, default=720, help="of CPU time for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")

    (options.build / "findings").mkdir(exist_ok=True)
    write_missing_seeds(options.build, options.targets)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda name: fuzz(options.build, name, options.seconds), options.targets))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
