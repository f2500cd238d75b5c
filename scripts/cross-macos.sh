#!/usr/bin/env bash
# Compiles and links everything for an Arm Mac, and libwick for an Intel one, on Debian, with zig's compiler.
# Nothing is run. Usage, from the top folder: cross-macos.sh BUILD_FOLDER VENV_FOLDER JOBS
#
# macOS's own headers and symbols come with zig. Wick's other dependencies are this machine's headers, with stand-in
# libraries that export the same names, so a symbol that nothing defines still fails the link.
set -euo pipefail

mkdir -p "$1"/include
build=$(realpath "$1")
zig=$("$2/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
jobs=$3
export ZIG_GLOBAL_CACHE_DIR=$build/cache ZIG_LOCAL_CACHE_DIR=$build/cache

multiarch=$(cc -print-multiarch)
for header in cmocka.h json-c pcre2.h utf8proc.h zip.h zipconf.h "$multiarch/curl" jerror.h jmorecfg.h jpeglib.h \
    "$multiarch/jconfig.h" png.h pngconf.h pnglibconf.h webp libexif; do
    ln -sfn "/usr/include/$header" "$build/include/${header##*/}"
done

# stand_in FOLDER PACKAGE LIBRARY
stand_in() {
    [ ! -f "$1/$2.pc" ] || return 0
    nm -D --defined-only "$(cc -print-file-name="lib$3.so")" |
        awk '$2 != "A" { sub(/@.*/, "", $3); print "void " $3 "(void) {}" }' | sort -u >"$1/$3.c"
    "$1/cc" -shared -o "$1/lib$3.dylib" "$1/$3.c"
    printf 'Name: %s\nDescription: stand-in\nVersion: %s\nCflags: -I%s\nLibs: -L%s -l%s\n' \
        "$2" "$(pkg-config --modversion "$2")" "$build/include" "$1" "$3" >"$1/$2.pc"
}

for processor in aarch64 x86_64; do
    tools=$build/$processor-tools
    mkdir -p "$tools"
    printf '#!/usr/bin/env bash\nexec %q cc -target %s-macos.14.0 "$@"\n' "$zig" $processor >"$tools/cc"
    printf '#!/usr/bin/env bash\nexec %q ar "$@"\n' "$zig" >"$tools/ar"
    chmod +x "$tools/cc" "$tools/ar"

    stand_in "$tools" cmocka cmocka
    stand_in "$tools" json-c json-c
    stand_in "$tools" libpcre2-8 pcre2-8
    stand_in "$tools" libutf8proc utf8proc
    stand_in "$tools" libcurl curl
    stand_in "$tools" libzip zip
    stand_in "$tools" libjpeg jpeg
    stand_in "$tools" libpng16 png16
    stand_in "$tools" libwebpdemux webpdemux
    stand_in "$tools" libexif exif

    # Only libwick has code that depends on the processor.
    whole=$([ $processor = aarch64 ] && echo ON || echo OFF)

    # Unoptimized and with nothing inlined, since only the compiler's and the linker's verdicts count.
    PKG_CONFIG_LIBDIR=$tools PKG_CONFIG_PATH='' cmake -S . -B "$build/$processor" -G Ninja --log-level=WARNING \
        "-DWICK_CPU_ISAS=avx512;neon" "-DWICK_TESTS=$whole" "-DWICK_MODELS=$whole" \
        -DWICK_WERROR=ON -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_VERSION=23 -DCMAKE_SYSTEM_PROCESSOR=$processor \
        "-DCMAKE_C_COMPILER=$tools/cc" "-DCMAKE_AR=$tools/ar" -DCMAKE_RANLIB=/bin/true \
        -DCMAKE_INSTALL_NAME_TOOL=/bin/true \
        "-DCMAKE_C_FLAGS_RELEASE=-O0 -g0 -fno-sanitize=undefined -Dalways_inline=unused" \
        "-DCURL_INCLUDE_DIR=$build/include" "-DCURL_LIBRARY=$tools/libcurl.dylib" >/dev/null
    cmake --build "$build/$processor" --parallel "$jobs"
    echo "Linked for $processor macOS"
done
