"""The layers include one another only in the direction that docs/architecture.md draws. `make lint` runs this."""

import posixpath
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUFFIXES = (".c", ".h", ".cpp", ".cu", ".metal", "/metal_stdlib")


def public(names):
    return " ".join(f"include/wick/{name}.h" for name in names.split())


# From the top down: a layer, its files, and the layers that it may include besides itself. A file belongs to the first
# layer that has it, and a name with a star stands for that layer and all that it may include.
LAYERS = {
    "python": ("python/*", "whole-api* ops*"),
    "cli": ("cli/*", "whole-api* helpers op-list"),
    "examples": ("examples/*", "whole-api*"),
    "bench": ("bench/*", "whole-api*"),
    "sim": ("sim/*", "helpers"),
    "whole-api": (public("wick"), "models-api*"),
    "models": ("src/models/*", "models-api* files*"),
    "models-api": (public("encoder finetune generate gguf model vision"), "files-api*"),
    "files": ("src/formats/* src/text/* src/hub/*", "files-api* helpers"),
    "files-api": (public("chat checkpoint image sampler save source tokenizer weights"), "nn-api*"),
    "helpers": (
        "src/nn/kv_memory.h "
        + " ".join(
            f"src/core/{name}.h" for name in "array hash last_error lock memory_stream number options shape".split()
        ),
        "api",
    ),
    "nn": ("src/nn/*", "nn-api* ops*"),
    "nn-api": (public("distributed kv_cache layers module optimizer recurrent"), "api"),
    "ops": ("src/ops/* src/autograd/*", "core*"),
    "cpu": ("src/cpu/*", "core*"),
    "kernel-tool": ("src/gpu/kernel_source.c", "cuda* metal*"),
    "cuda": ("src/gpu/cuda/*", "gpu*"),
    "metal": ("src/gpu/metal/*", "gpu*"),
    "shared-formats": ("src/gpu/kernels/*.h", ""),
    "kernels": ("src/gpu/kernels/*", "shared-formats"),
    "gpu": ("src/gpu/*", "core* kernels"),
    "op-list": ("src/core/ops/elementwise.h", "api"),
    "core": ("src/core/*", "api helpers op-list shared-formats"),
    "api": ("include/wick/*", ""),
}

# Where a name in quotes is looked for, after its file's own folder. The GPU's sources are embedded by their bare names.
FOLDERS = ["include", "src", "cli", "sim", ".", "src/gpu/kernels", "src/gpu/cuda"]


def layer_of(path):
    return next((name for name, (files, _) in LAYERS.items() if any(fnmatch(path, one) for one in files.split())), None)


def reach(layer):
    below = LAYERS[layer][1].split()
    return {layer}.union(*(reach(name[:-1]) if name.endswith("*") else {name} for name in below))


def wrong_includes(sources):
    for path, text in sources.items():
        if path.startswith("tests/"):
            continue
        if not (layer := layer_of(path)):
            yield f"{path} is in no layer"
            continue

        for mark, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.MULTILINE):
            folders = [posixpath.dirname(path), *FOLDERS] if mark == '"' else ["include", "src"]
            places = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
            target = next((place for place in places if place in sources), None)
            if target and layer_of(target) not in reach(layer):
                yield f"{path} ({layer}) includes {target} ({layer_of(target)})"
            elif not target and mark == '"':
                yield f"{path} includes {name}, which was not found"


@pytest.fixture(scope="module")
def sources():
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    paths = [path for path in listed.split("\0") if path.endswith(SUFFIXES) and (ROOT / path).exists()]
    return {path: (ROOT / path).read_text(encoding="utf-8") for path in paths}


def test_includes_point_one_way(sources):
    faults = list(wrong_includes(sources))
    assert not faults, "\n".join(faults)


def test_the_table_has_no_cycle_and_no_stale_name(sources):
    assert [(a, b) for a in LAYERS for b in reach(a) - {a} if a in reach(b)] == []
    patterns = [pattern for files, _ in LAYERS.values() for pattern in files.split()]
    assert [pattern for pattern in patterns if not any(fnmatch(path, pattern) for path in sources)] == []


@pytest.mark.parametrize(
    ("path", "included"),
    [
        ("src/core/pool.c", '"ops/operands.h"'),
        ("src/core/pool.c", '"../cpu/threads.h"'),
        ("src/core/options.h", '"tensor.h"'),
        ("src/ops/matmul.c", '"gpu/driver.h"'),
        ("src/ops/matmul.c", "<wick/module.h>"),
        ("src/cpu/threads.c", "<gpu/driver.h>"),
        ("src/gpu/backend.c", '"cuda/driver.h"'),
        ("src/gpu/metal/driver.c", '"gpu/cuda/driver.h"'),
        ("src/gpu/kernels/gemv.metal", '"fragments.cu"'),
        ("src/nn/module.c", "<wick/wick.h>"),
        ("src/text/chat.c", "<wick/model.h>"),
        ("src/hub/cache.c", '"models/config.h"'),
        ("src/models/llama.c", '"core/tensor.h"'),
        ("src/models/llama.c", '"tests/support/array.h"'),
        ("src/models/llama.c", '"nowhere.h"'),
        ("include/wick/tensor.h", '"core/view.h"'),
        ("examples/generate.c", '"../src/core/array.h"'),
        ("src/new_folder/file.c", "<stdio.h>"),
    ],
)
def test_a_planted_include_is_found(sources, path, included):
    planted = dict.fromkeys(sources, "") | {path: f" #  include {included}\n"}
    assert [fault.split()[0] for fault in wrong_includes(planted)] == [path]
