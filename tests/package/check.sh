#!/usr/bin/env bash
# Installs the package from a wheel, an sdist and a git URL, and uses each far from the sources, which are gone by
# then. ccache makes the three builds cost one. Usage, from the top folder: check.sh PYTHON
set -euo pipefail

python=$(command -v "$1")
python=$(cd "$(dirname "$python")" && pwd)/$(basename "$python")
user=$PWD/tests/package/user.py
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT

# Each build happens in a folder of its own under $work, with the same relative paths inside.
export TMPDIR=$work CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1 CMAKE_C_COMPILER_LAUNCHER=ccache SKBUILD_BUILD_DIR=build
export PIP_DISABLE_PIP_VERSION_CHECK=1

# The quickest build, since the kernels have tests of their own.
export SKBUILD_CMAKE_DEFINE='WICK_CPU_ISAS=plain;CMAKE_C_FLAGS_RELEASE=-O0 -Dalways_inline=unused'
unset PYTHONPATH

fail() {
    echo "$1" >&2
    exit 1
}

# install NAME REQUIREMENT
install() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install --quiet --no-cache-dir "$2"
}

mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard | tar -cf - --null -T - | tar -xf - -C "$work/source"
cd "$work"
git -C source init --quiet
git -C source add --all
git -C source -c user.name=check -c user.email=check@localhost commit --quiet --message "The working tree"

if PKG_CONFIG_LIBDIR=$work PKG_CONFIG_PATH='' "$python" -m pip wheel --quiet ./source >refusal 2>&1; then
    fail "The package was built without its system libraries."
fi
tr -d '\n' <refusal | grep -q "missing:.*json-c" || fail "$(cat refusal)"
rm -rf source/build

"$python" -m build --sdist --outdir dist source >log 2>&1 || fail "$(cat log)"
"$python" -m pip wheel --quiet --wheel-dir dist ./source
install from-wheel dist/wick-*-cp311-abi3-*.whl
install from-sdist dist/wick-*.tar.gz
install from-git "git+file://$work/source"
rm -rf source dist

for environment in from-wheel from-sdist from-git; do
    PATH=$work/$environment/bin:$PATH python -P "$user"
    echo "$environment: passed"
done

# A machine that lacks a library, as the loader sees it.
if [ "$(uname -s)" = Linux ]; then
    sed -i 's/libjson-c\.so/libjson-x.so/' from-wheel/lib/python*/site-packages/wick/libwick-models.so
    from-wheel/bin/wick --version 2>refusal || true
    grep -q "apt-get install libjson-c-dev" refusal || fail "$(cat refusal)"
fi
