"""The kernels keep to Metal's dialect, compile for CUDA, and are all in the self-test."""

import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from dialect import find_faults
from instantiations import BUILD, ROOT, all_kernels, selftest_kernels

KERNEL_FILES = sorted(path.name for path in (ROOT / "src/gpu/kernels").glob("*.metal"))

# NVRTC takes far longer than the dialect check, so beyond the self-test's kernels it gets a sample.
NVRTC_SAMPLE = int(os.environ.get("WICK_NVRTC_SAMPLE", 40))
SEED = int(os.environ.get("WICK_TEST_SEED", 0))
EXIT_SKIPPED = 77


def kernel_source(mode, folder, lines):
    command = [BUILD / "wick-kernel-source", mode, folder]
    return subprocess.run(command, input="\n".join(lines) + "\n", capture_output=True, text=True)


def test_the_selftest_runs_every_kernel():
    # A kernel is a function of pointers, its parameters and a Thread that no other function calls.
    text = "".join((ROOT / "src/gpu/kernels" / name).read_text() for name in KERNEL_FILES)
    text = re.sub(r"//.*", "", text)
    names = re.findall(r"^\S.*?\b(\w+)\(device[^{]*\bThread(?: t)?\) \{", text, re.MULTILINE)
    kernels = {name for name in names if len(re.findall(rf"\b{name}\s*[<(]", text)) == 1}
    assert {"map", "gemv", "merge_pairs", "matrix_attention"} <= kernels

    used = " ".join(line.split("\t")[1] for line in selftest_kernels())
    assert (kernels | set(re.findall(r"^struct (op_\w+)", text, re.MULTILINE))) - set(re.findall(r"\w+", used)) == set()


def test_every_instantiation_keeps_to_the_dialect(tmp_path):
    lines = all_kernels()
    written = kernel_source("grouped", tmp_path, lines)
    assert written.returncode == 0, written.stderr

    sources = [path.read_text() for path in tmp_path.iterdir()]
    assert sum(source.count(" kernel void ") for source in sources) == len(lines)
    sources.append(subprocess.check_output([BUILD / "tests" / "print_chain"], text=True))
    assert set(KERNEL_FILES) <= set(re.findall(r'#line 1 "(.*)"', "".join(sources)))

    faults = sorted({fault for source in sources for fault in find_faults(source)})
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("right", "wrong", "place"),
    [
        ("thread const Input", "const Input", "gemv.metal:"),
        ("chunk.at[i] = T(floats.at[i])", "chunk.at[i] = floats.at[i]", "common.metal:"),
        ("min(Index(TILE), Index(p.rows)", "min(TILE, Index(p.rows)", "transpose.metal:"),
        ("simd_shuffle_xor(uint(items.at[i] >> 32)", "simd_shuffle_xor(items.at[i] >> 32", "sort.metal:"),
        ("*(threadgroup Chunk<T, WIDTH> *)", "*(Chunk<T, WIDTH> *)", "matrix.metal:"),
    ],
)
def test_a_mistake_planted_in_a_kernel_is_found(tmp_path, right, wrong, place):
    kernel_source("grouped", tmp_path, selftest_kernels())
    sources = [source for path in sorted(tmp_path.iterdir()) if right in (source := path.read_text())]
    assert any(fault.startswith(place) for source in sources for fault in find_faults(source.replace(right, wrong)))


def test_instantiations_compile_with_nvrtc(tmp_path, monkeypatch):
    monkeypatch.setenv("WICK_CUDA_QUICK_COMPILE", os.environ.get("WICK_CUDA_QUICK_COMPILE", "1"))
    lines = selftest_kernels()
    others = sorted(set(all_kernels()) - set(lines))
    lines += random.Random(SEED).sample(others, min(NVRTC_SAMPLE, len(others)))

    jobs = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(jobs) as pool:
        runs = list(pool.map(lambda job: kernel_source("cuda", tmp_path, lines[job::jobs]), range(jobs)))
    if all(run.returncode == EXIT_SKIPPED for run in runs):
        pytest.skip(runs[0].stderr.strip())
    assert [run.stderr for run in runs if run.returncode != 0] == []


def custom_prelude():
    return re.sub(r"(?s)#ifdef __CUDACC_RTC__.*?#endif", "", (ROOT / "src/gpu/custom/custom_prelude.metal").read_text())


def test_the_prelude_of_custom_ops_keeps_to_the_dialect():
    uses = """
    struct Factor { float value; };
    void use(__wick::Tensor<const float> x, __wick::Tensor<float> y, constant Factor &factor) {
        y[x.numel()] = x(x.size(0), x.stride(1)) * factor.value;
    }
    void call(device float *data, constant long *layout, constant uchar *bytes) {
        use({data, 2, layout}, {data, 2, layout}, __wick::__parameters<4>{bytes});
    }"""
    assert find_faults(custom_prelude() + uses) == []


def test_the_models_own_custom_op_keeps_to_the_dialect():
    uses = """
    void call(device const bfloat *logits, device long *longs, device float *floats, device int *ints,
              constant Sizes &sizes, Thread t) {
        guess(logits, longs, floats, floats, longs, floats, ints, sizes, t);
    }"""
    kernel = (ROOT / "src/models/guess.metal").read_text()
    assert find_faults(f"{custom_prelude()} namespace __wick {{ {kernel} {uses} }}") == []
