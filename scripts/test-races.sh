#!/bin/sh
# Builds the test of shared work with ThreadSanitizer, and runs it on the CPU and, on Linux, on the Metal simulator.
# Usage, from the top folder: test-races.sh BUILD_FOLDER JOBS [CMAKE_FLAG...]
set -eu

build=$1
jobs=$2
shift 2

# A race does not depend on the instruction set or the optimizer. Forced inlining would take most of the build's time.
cmake -S . -B "$build" --log-level=WARNING -DWICK_SANITIZE=thread -DWICK_CPU_ISAS=plain -DWICK_CUDA=OFF \
    -DCMAKE_C_FLAGS_RELEASE='-O0 -g1 -Dalways_inline=unused' "$@" >/dev/null
cmake --build "$build" --parallel "$jobs" --target test_sharing

export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
if [ "$(uname -s)" != Linux ]; then
    exec "$build/tests/test_sharing"
fi

# Older sanitizers cannot place their memory under the address randomization of newer kernels.
if setarch -R true 2>/dev/null; then set -- setarch -R; else set --; fi

cmake --build "$build" --parallel "$jobs" --target wick-metal-sim
for device in cpu metal-sim; do
    WICK_TEST_DEVICE=$device timeout 600 "$@" "$build/tests/test_sharing"
done
