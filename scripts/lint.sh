#!/usr/bin/env bash
# Runs every linter over the files that git tracks or would track, and fails at the end if any complained.
# Usage, from the top folder: lint.sh BUILD_FOLDER VENV_FOLDER JOBS
set -uo pipefail

build=$1
python=$2/bin/python
jobs=$3
failed=

files() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

# clang-tidy needs each file's flags, so it reads what the build compiles. A file that is compiled several ways is
# checked in the first, but for table.c, which brings in the SIMD header of each instruction set. It cannot read gcc's
# precompiled headers.
compiled_files() {
    "$python" - "$build" <<'PYTHON'
import json, re, sys
from pathlib import Path

build = Path(sys.argv[1]).resolve()
commands = {}
for command in json.loads((build / "compile_commands.json").read_text()):
    path = Path(command["file"]).resolve()
    command["command"] = re.sub(r' -include ("[^"]*cmake_pch\.h"|\S*cmake_pch\.h)', "", command["command"])
    if not path.is_relative_to(build) and (path not in commands or path.name == "table.c"):
        commands.setdefault(path, []).append(command)

(build / "lint").mkdir(exist_ok=True)
(build / "lint/compile_commands.json").write_text(json.dumps(sum(commands.values(), [])))
print(*sorted(commands), sep="\0", end="")
PYTHON
}

echo "clang-format"
files '*.c' '*.h' '*.cpp' '*.cu' '*.metal' '*/metal_stdlib' |
    xargs -0 clang-format --dry-run -Werror || failed+=" clang-format"

# The analyzer's own budget of 225000 nodes a function takes four times as long, mostly in unrolled kernels.
echo "clang-tidy"
budget=(--extra-arg={-Xclang,-analyzer-config,-Xclang,"max-nodes=${ANALYZER_NODES:-25000}"})
compiled_files | xargs -0 -n 8 -P "$jobs" clang-tidy "${budget[@]}" --quiet -p "$build/lint" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d' || failed+=" clang-tidy"

echo "layers"
"$python" -m pytest --quiet tests/layers || failed+=" layers"

echo "ruff"
"$python" -m ruff check --quiet . || failed+=" ruff-check"
"$python" -m ruff format --quiet --diff . || failed+=" ruff-format"

echo "mypy"
files '*.py' ':!tests' | xargs -0 "$python" -m mypy || failed+=" mypy"

echo "shellcheck"
files '*.sh' .ci/run | xargs -0 shellcheck || failed+=" shellcheck"

echo "actionlint"
PATH=$PATH:$2/actionlint/bin actionlint || failed+=" actionlint"

if [ -n "$failed" ]; then
    echo "Lint failed:$failed" >&2
    exit 1
fi
