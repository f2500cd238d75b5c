name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

      # The simulator's runs have listed the kernels, which Apple's compiler gets next.
      - name: Gather the kernels
        if: ${{ !cancelled() }}
        run: python3 tests/dialect/instantiations.py > kernels.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: kernels
          path: kernels.txt

  macos:
    needs: linux
    if: ${{ !cancelled() }}
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - id: build
        run: make

      - name: Self-test under Metal's validation layer
        run: build/wick selftest --device metal
        env:
          MTL_DEBUG_LAYER: "1"

      - uses: actions/download-artifact@v4
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        with:
          name: kernels
      - name: Compile every kernel with Apple's compiler
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: |
          cmake --build build --target wick-kernel-source
          cmake -DTOOL=build/wick-kernel-source -DXCRUN=xcrun -DLIST=kernels.txt -DFOLDER="$PWD/build/every-kernel" \
            -DOUTPUT=build/every-kernel.c -P cmake/precompile_metal.cmake

      - name: Tests on the CPU
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: make test

      - name: Self-test with precompiled kernels
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: make run CMAKE_FLAGS=-DWICK_METAL_PRECOMPILE=ON ARGS="selftest --device metal"
        env:
          MTL_DEBUG_LAYER: "1"
