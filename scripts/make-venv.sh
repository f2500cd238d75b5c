#!/bin/sh
# Makes a Python environment that holds requirements.txt, unless it already does. PYTHON chooses the interpreter.
# Usage: make-venv.sh FOLDER
set -eu

venv=$1
python=${PYTHON:-python3}
scripts=$(dirname "$0")
requirements=$scripts/../requirements.txt

if [ ! -x "$venv/bin/pip" ]; then
    "$scripts/install-packages.sh" python
    "$python" -c 'import sys; sys.version_info < (3, 11) and sys.exit("Set PYTHON to a Python 3.11 or later.")'
    "$python" -m venv "$venv"
fi

# With no index to ask, this succeeds only if every pin is met.
"$venv/bin/python" -m pip install --quiet --no-index --dry-run -r "$requirements" >/dev/null 2>&1 && exit 0

if [ "${INSTALL_MISSING:-}" = no ]; then
    echo "$venv lacks packages from requirements.txt" >&2
    exit 1
fi

echo "Installing requirements.txt into $venv. With PyTorch, that is about 5 GB on Linux." >&2
"$venv/bin/python" -m pip install --quiet --no-compile -r "$requirements"
