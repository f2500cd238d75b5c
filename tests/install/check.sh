#!/bin/sh
# Installs a build into a temporary folder, moves it, and uses it there as a C, a C++ and a CMake user would.
# Usage: check.sh BUILD_FOLDER LIBDIR VERSION
# shellcheck disable=SC2046,SC2086 # compilers and their flags are lists of words
set -eux

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")/user" "$work"
cd "$work"
"$1/tests/test_write_model"

# Naming the component spares the manifest of a real install, which may be root's.
DESTDIR='' cmake --install "$1" --component Unspecified --prefix "$work/first" >/dev/null
mv first prefix
libdir=$work/prefix/$2

# Wick's own files are all that pkg-config may need.
export PKG_CONFIG_LIBDIR="$libdir/pkgconfig" PKG_CONFIG_PATH=''
test "$(pkg-config --modversion wick-models)" = "$3"

strict="-Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags wick-models)"
c11="${CC:-cc} -std=c11 $strict"
cxx17="${CXX:-c++} -std=c++17 $strict"

for header in prefix/include/wick/*.h; do
    echo "#include <wick/${header##*/}>" >"alone-${header##*/}.c"
done
$c11 -fsyntax-only alone-*.c
$cxx17 -fsyntax-only -x c++ alone-*.c

mkdir shared static
$c11 user/tensors.c -o shared/tensors $(pkg-config --libs wick) -Wl,-rpath,"$libdir"
$c11 user/story.c -o shared/story_c $(pkg-config --libs wick-models) -Wl,-rpath,"$libdir"
$cxx17 user/story.cpp -o shared/story_cpp $(pkg-config --libs wick-models) -Wl,-rpath,"$libdir"

cmake -S user -B cmake -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build cmake

# run FOLDER SUFFIX VERSION
run() {
    test "$("$1/tensors$2" cpu)" = "$3 2 -4"
    test "$("$1/story_c$2" tiny abc)" = defgh
    test "$("$1/story_cpp$2" tiny abc)" = defgh
}
run shared '' "$3"
run cmake '' "$3"
test "$(prefix/bin/wick generate -m tiny --prompt abc --max-tokens 5 --temperature 0)" = defgh

if [ "$(uname -s)" = Linux ]; then
    # The loader takes nothing from the working directory.
    for library in libc.so.6 libm.so.6 libjson-c.so.5; do echo "not a library" >"tiny/$library"; done
    (cd tiny && "$1/wick" --version && ../prefix/bin/wick --version)

    # The manual's way to take the archives while both kinds are there.
    $c11 user/story.c -o static/chosen "$libdir/libwick-models.a" "$libdir/libwick.a" -Wl,--as-needed \
        $(pkg-config --static --libs wick-models)
    test "$(static/chosen tiny abc)" = defgh
fi
if [ -e "$1/libwick-metal-sim.so" ]; then test "$(shared/tensors metal-sim)" = "$3 2 -4"; fi

# The static libraries, with no shared one left to stand in for them.
rm -f "$libdir"/libwick*.so* "$libdir"/libwick*.dylib
$c11 user/tensors.c -o static/tensors $(pkg-config --static --libs wick)
$c11 user/story.c -o static/story_c $(pkg-config --static --libs wick-models)
$cxx17 user/story.cpp -o static/story_cpp $(pkg-config --static --libs wick-models)
run static '' "$3"
run cmake _static "$3"
