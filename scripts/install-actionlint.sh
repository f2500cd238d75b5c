#!/bin/sh
# Installs actionlint, which Debian lacks, into FOLDER/actionlint, unless it is there or on PATH.
# Usage: install-actionlint.sh FOLDER
set -eu

mkdir -p "$1"
prefix=$(cd "$1" && pwd)/actionlint
if command -v actionlint >/dev/null || [ -x "$prefix/bin/actionlint" ]; then exit 0; fi

if [ "${INSTALL_MISSING:-}" = no ]; then
    echo "Wick needs a program that is missing: actionlint" >&2
    exit 1
fi

echo "Wick needs actionlint, which is missing. Installing it." >&2
if command -v brew >/dev/null; then
    brew install actionlint
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge actionlint
elif command -v go >/dev/null; then
    GOBIN=$prefix/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
else
    echo "Install actionlint, or one of Homebrew, micromamba and Go, which can fetch it." >&2
    exit 1
fi
