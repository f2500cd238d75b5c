#!/usr/bin/env bash
# Runs the NEON kernels' tests under emulation, on x86 Debian with gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and
# qemu-user. Usage, from the top folder: test-neon.sh BUILD_FOLDER [JOBS]
set -euo pipefail

mkdir -p "$1"/apt/lists/partial
build=$(realpath "$1")
root=$build/root
libraries=$root/usr/lib/aarch64-linux-gnu
jobs=${2:-$(nproc)}

# cmocka for Arm is unpacked into the build folder, which leaves the system's packages and architectures alone.
if [ ! -d "$root" ]; then
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
        -o "Dir::State::Lists=$build/apt/lists" -o "Dir::Cache=$build/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd "$build/apt" && "${apt[@]}" download libcmocka-dev libcmocka0)
    for package in "$build"/apt/*.deb; do dpkg -x "$package" "$root"; done
fi

# With SVE, which the kernels do not use, libc would pick routines that are slow to emulate.
export PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$libraries/pkgconfig
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DWICK_MODELS=OFF -DWICK_WERROR=ON -DWICK_CPU_ISAS=neon \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    "-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64;-cpu;max,sve=off;-L;/usr/aarch64-linux-gnu"
cd "$build"

# Other targets may need to run what they build, which only ctest does through the emulator.
mapfile -t programs < <(ctest --show-only | sed -n 's/^ *Test *#[0-9]*: \(.*\)\.neon$/test_\1/p')
cmake --build . --parallel "$jobs" --target "${programs[@]}"

# The emulator computes floats in software, which takes minutes on the largest products.
export WICK_TEST_MOST_PRODUCTS=${WICK_TEST_MOST_PRODUCTS:-1500000}
ctest --parallel "$jobs" --timeout 900 --output-on-failure --no-tests=error --tests-regex '\.neon$'
