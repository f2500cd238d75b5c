#!/bin/sh
# Installs a build into a temporary folder and uses it there as a C, a C++ and a CMake user would.
# Usage: check.sh BUILD_FOLDER LIBDIR VERSION
# shellcheck disable=SC2046,SC2086 # compilers and their flags are lists of words
set -eux

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

DESTDIR='' cmake --install "$1" --prefix "$work/first" >/dev/null
mv first prefix
libdir=$work/prefix/$2
export PKG_CONFIG_PATH="$libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"

strict="-Wall -Wextra -Wpedantic -Werror"
c11="${CC:-cc} -std=c11 $strict -x c"
cxx17="${CXX:-c++} -std=c++17 $strict -x c++"

for header in prefix/include/wick/*.h; do
    echo "#include <wick/${header##*/}>" >"alone-${header##*/}.c"
done
$c11 -fsyntax-only alone-*.c $(pkg-config --cflags wick)
$cxx17 -fsyntax-only alone-*.c $(pkg-config --cflags wick)

$c11 "$here/user.c" -o core-c $(pkg-config --cflags --libs wick) -Wl,-rpath,"$libdir"
$c11 "$here/user.c" -o models-c -DUSE_MODELS $(pkg-config --cflags --libs wick-models) -Wl,-rpath,"$libdir"
$cxx17 "$here/user.c" -o models-cxx -DUSE_MODELS $(pkg-config --cflags --libs wick-models) -Wl,-rpath,"$libdir"

cmake -S "$here" -B user -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build user

for program in core-c models-c models-cxx user/with-core user/with-models; do
    output=$("./$program")
    test "$output" = "$3 2 -4"
done

prefix/bin/wick --help >/dev/null
