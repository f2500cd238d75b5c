#!/bin/sh
# Installs the system packages that a job lacks, with apt or Homebrew, after saying which. Silent if none is missing.
# Usage: install-packages.sh build|simulator|mpi|dialect|python|wheel|package|deb|install-check|neon|fuzz|lint
# With INSTALL_MISSING=no it only names them, and fails.
set -eu

system=$(uname -s)

# need APT_PACKAGE BREW_PACKAGE COMMAND... notes the package if the command fails. "-" is a part of macOS.
need() {
    if [ "$system" = Darwin ]; then package=$2; else package=$1; fi
    shift 2
    if [ "$package" != - ] && ! "$@" >/dev/null 2>&1; then
        case " $missing " in *" $package "*) ;; *) missing="$missing $package" ;; esac
    fi
}

has_recent_clang() {
    command -v clang++-19 || [ "$(clang++ -dumpversion | cut -d . -f 1)" -ge 17 ]
}

has_libfuzzer() {
    ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer*
}

need_libraries() {
    need pkg-config pkgconf command -v pkg-config
    need libjson-c-dev json-c pkg-config --exists json-c
    need libpcre2-dev pcre2 pkg-config --exists libpcre2-8
    need libutf8proc-dev utf8proc pkg-config --exists libutf8proc
    need libzip-dev libzip pkg-config --exists libzip
    need libcurl4-openssl-dev - pkg-config --exists libcurl
    if [ "$system" = Darwin ]; then need - openssl@3 pkg-config --exists libcrypto; fi # elsewhere libcurl brings it
    need libjpeg-dev jpeg-turbo pkg-config --exists libjpeg
    need libpng-dev libpng pkg-config --exists libpng16
    need libwebp-dev webp pkg-config --exists libwebpdemux
    need libexif-dev libexif pkg-config --exists libexif
}

need_python_headers() {
    need python3-dev python "${PYTHON:-python3}" -c \
        'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}

find_missing() {
    missing=
    case $1 in
    build)
        need build-essential - command -v "${CC:-cc}"
        need build-essential - command -v "${CXX:-c++}"
        need cmake cmake command -v cmake
        need ninja-build ninja command -v ninja
        need libcmocka-dev cmocka pkg-config --exists cmocka
        need_libraries
        if [ -f /etc/debian_version ]; then need ca-certificates - test -s /etc/ssl/certs/ca-certificates.crt; fi
        ;;
    simulator)
        need clang-19 - has_recent_clang
        ;;
    mpi)
        need openmpi-bin open-mpi command -v ompi_info
        if [ -f /etc/debian_version ]; then need mpich - command -v mpirun.mpich; fi
        ;;
    dialect)
        need clang-19 - command -v "${WICK_CLANG:-clang-19}"
        ;;
    neon)
        need gcc-aarch64-linux-gnu - command -v aarch64-linux-gnu-gcc
        need libc6-dev-arm64-cross - test -e /usr/aarch64-linux-gnu/include/stdio.h
        need qemu-user - command -v qemu-aarch64
        ;;
    python)
        need python3-venv python "${PYTHON:-python3}" -c 'import ensurepip'
        need - python "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'
        need_python_headers
        ;;
    wheel)
        need build-essential - command -v "${CC:-cc}"
        need_libraries
        need_python_headers
        ;;
    package)
        need git - command -v git
        need ccache ccache command -v ccache
        ;;
    deb)
        need dpkg-dev - command -v dpkg-shlibdeps
        need file - command -v file
        ;;
    install-check)
        find_missing deb
        need git - command -v git
        need zsh - command -v zsh
        need fish fish command -v fish
        ;;
    fuzz)
        need clang - command -v clang
        need libclang-rt-dev - has_libfuzzer
        need llvm - command -v llvm-symbolizer
        ;;
    lint)
        need git - command -v git
        need clang-format clang-format command -v clang-format
        need clang-tidy llvm command -v clang-tidy
        need shellcheck shellcheck command -v shellcheck
        ;;
    *) fail "usage: $0 build|simulator|mpi|dialect|python|wheel|package|deb|install-check|neon|fuzz|lint" ;;
    esac
}

fail() {
    echo "$1" >&2
    exit 1
}

install_with_apt() {
    command -v apt-get >/dev/null || fail "Install your system's equivalents of these Debian packages: $*"

    as_root="env"
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || fail "There is no sudo here. As root, run: apt-get install $*"
        as_root=sudo
    fi

    echo "Wick needs packages that are missing. Installing them with apt-get: $*"

    # One broken third-party source fails the update, though the lists that matter may have arrived.
    $as_root apt-get update -qq || true
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

install_with_brew() {
    command -v brew >/dev/null || fail "Install Homebrew (https://brew.sh) and run this again. Wick needs: $*"

    echo "Wick needs packages that are missing. Installing them with Homebrew: $*"
    brew install "$@"
}

find_missing "${1:-}"
[ -n "$missing" ] || exit 0
[ "${INSTALL_MISSING:-}" != no ] || fail "Wick needs packages that are missing:$missing"

# shellcheck disable=SC2086 # one word for each package
if [ "$system" = Darwin ]; then install_with_brew $missing; else install_with_apt $missing; fi >&2

find_missing "$1"
[ -z "$missing" ] || fail "These are installed but still not found; check PATH and PKG_CONFIG_PATH:$missing"
