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

# clang-tidy needs each file's flags, so it reads what the build compiles. A kernel is compiled once for each
# instruction set, and is checked each way.
compiled_files() {
    "$python" - "$build/compile_commands.json" <<'PYTHON'
import json, os, sys

build = os.path.dirname(os.path.realpath(sys.argv[1])) + os.sep
with open(sys.argv[1], encoding="utf-8") as commands:
    paths = {os.path.realpath(command["file"]) for command in json.load(commands)}
print(*sorted(path for path in paths if not path.startswith(build)), sep="\0", end="")
PYTHON
}

echo "clang-format"
files '*.c' '*.h' '*.cpp' '*.cu' '*.metal' '*/metal_stdlib' |
    xargs -0 clang-format --dry-run -Werror || failed+=" clang-format"

echo "clang-tidy"
compiled_files | xargs -0 -n 1 -P "$jobs" clang-tidy --quiet -p "$build" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d' || failed+=" clang-tidy"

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
