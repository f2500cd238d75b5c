"""Wick reads the .npy and .npz files that NumPy writes, and NumPy reads Wick's."""

import io
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from files_api import CORRUPT, UNSUPPORTED, WickError, open_weights, read_tensor, save_tensors, tensor_names

DTYPES = {
    "b1": "bool",
    "u1": "u8",
    "i1": "i8",
    "i2": "i16",
    "i4": "i32",
    "u4": "u32",
    "i8": "i64",
    "f2": "f16",
    "f4": "f32",
    "f8": "f64",
}
SHAPES = [(), (0,), (2, 0, 3), (7,), (33, 129), (2, 3, 4), (1, 2, 1, 3, 1, 2, 1, 2)]


def described(array):
    return DTYPES[array.dtype.str[1:]], list(array.shape), array.astype(array.dtype.newbyteorder("<")).tobytes()


def load(path):
    with open_weights(path) as weights:
        return {name: read_tensor(weights, name) for name in tensor_names(weights)}


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def assert_refused(path, status, words):
    with pytest.raises(WickError, match=words) as caught:
        load(path)
    assert caught.value.status == status


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    return {
        f'{end}{code} {order} "é/灯" {shape}': np.array(random.uniform(0, 120, shape).round(), end + code, order=order)
        for code in DTYPES
        for shape in SHAPES
        for end in "<>"
        for order in "CF"
    }


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reading_npy(tmp_path, arrays, version):
    for name, array in arrays.items():
        (tmp_path / "a.npy").write_bytes(npy_bytes(array, version))
        assert load(tmp_path / "a.npy") == {"arr_0": described(array)}, name


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_reading_npz_from_several_threads(tmp_path, arrays, savez):
    arrays |= {"zeros": np.zeros(1 << 22), "a.npy": np.arange(3)}
    savez(tmp_path / "a.npz", **arrays)
    with open_weights(tmp_path / "a.npz") as weights, ThreadPoolExecutor(4) as pool:
        assert tensor_names(weights) == sorted(arrays)
        assert list(pool.map(lambda name: read_tensor(weights, name), arrays)) == list(map(described, arrays.values()))

    savez(tmp_path / "a.npz")
    assert load(tmp_path / "a.npz") == {}


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (object, "object"),
        ("U3", "string"),
        ("S3", "string"),
        ([("a]'", "f4", (2,)), ("b", [("c", "i1")])], "structured"),
        ("c8", "complex"),
        ("u2", "uint16"),
        ("u8", "uint64"),
        ("M8[ns]", "datetime64"),
        ("V2", "void"),
    ],
)
def test_other_dtypes_are_refused_by_name(tmp_path, dtype, name):
    np.save(tmp_path / "a.npy", np.zeros(3, dtype))
    assert_refused(tmp_path / "a.npy", UNSUPPORTED, f"'arr_0' has dtype {name},")

    np.savez(tmp_path / "a.npz", odd=np.zeros(3, dtype), plain=np.arange(3))
    assert_refused(tmp_path / "a.npz", UNSUPPORTED, f"'odd' has dtype {name},")
    with open_weights(tmp_path / "a.npz") as weights:
        assert read_tensor(weights, "plain") == described(np.arange(3))


def test_any_byte_but_zero_is_true(tmp_path):
    mask = np.array([0, 255, 1, 2, 0], "u1").view(bool)
    for name, save in [("a.npy", np.save), ("a.npz", np.savez)]:
        save(tmp_path / name, mask)
        before = (tmp_path / name).read_bytes()
        assert load(tmp_path / name) == {"arr_0": ("bool", [5], bytes([0, 1, 1, 1, 0]))}
        assert (tmp_path / name).read_bytes() == before


def test_control_characters_in_names(tmp_path):
    tensors = {"a\t\r\n": described(np.arange(3))}
    save_tensors(tmp_path / "a.npz", tensors)
    with pytest.raises(WickError, match="name 0 has the control character 0x1b"):
        save_tensors(tmp_path / "a.npz", {"a\x1b": described(np.arange(2))})
    assert load(tmp_path / "a.npz") == tensors


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_archives_from_other_tools(tmp_path):
    path = tmp_path / "a.npz"
    good = npy_bytes(np.arange(3))

    def write(entries, method=zipfile.ZIP_DEFLATED, claimed_size=None):
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in entries:
                archive.writestr(name, data)
            if claimed_size:
                archive.filelist[0].file_size = claimed_size
        return path

    clutter = [("run/", b""), ("run/notes.txt", b"hello"), ("__MACOSX/run/._a.npy", b"\0\5\x16\7")]
    assert load(write([*clutter, ("run/a.npy", good)])) == {"run/a": described(np.arange(3))}
    assert_refused(write(clutter), UNSUPPORTED, "no .npy file in it")
    assert_refused(write([("a.npy", good)], zipfile.ZIP_BZIP2), UNSUPPORTED, "zip method 12")
    assert_refused(write([("a.npy", good), ("a.npy", good)]), CORRUPT, "two tensors called 'a'")
    assert_refused(write([("a.npy", good[:-1])]), CORRUPT, "array 'a' of .* is cut off")
    assert_refused(write([("a.npy", b"plain text")]), CORRUPT, "is not a NumPy array")
    assert_refused(write([("a.npy", good[:-8])], claimed_size=len(good)), CORRUPT, "array 'a' of .* is damaged")

    vast = good.replace(b"(3,), }" + b" " * 11, b"(100000000000,), }")
    assert_refused(write([("a.npy", vast)], claimed_size=128 + 8 * 10**11), CORRUPT, "too small for its 800000000128")


def test_numpy_reads_what_wick_writes(tmp_path, arrays):
    tensors = {name: described(array) for name, array in arrays.items() if name[0] == "<" and " C " in name}
    for name, tensor in tensors.items():
        save_tensors(tmp_path / "a.npy", {name: tensor})
        assert (tmp_path / "a.npy").read_bytes().replace(b" ", b"") == npy_bytes(arrays[name]).replace(b" ", b"")
        assert np.load(tmp_path / "a.npy", mmap_mode="r").offset % 64 == 0

    for contents in (tensors, {}):
        save_tensors(tmp_path / "a.npz", contents)
        with np.load(tmp_path / "a.npz") as archive:
            assert [(name, described(array)) for name, array in archive.items()] == list(contents.items())


@pytest.mark.slow
def test_an_archive_past_4_gib(tmp_path):
    if shutil.disk_usage(tmp_path).free < 6 << 30:
        pytest.skip("needs 6 GiB of disk")

    path = tmp_path / "a.npz"
    small = described(np.arange(3))
    try:
        save_tensors(path, {"large": ("i64", [2**29 + 1], (7).to_bytes(8, "little")), "after": small})
        with np.load(path) as archive, archive.zip.open("large.npy") as large:
            assert described(archive["after"]) == small
            assert archive.zip.getinfo("large.npy").file_size == 128 + 2**32 + 8
            assert np.lib.format.read_magic(large) == (1, 0)
            assert np.lib.format.read_array_header_1_0(large) == ((2**29 + 1,), False, np.dtype("<i8"))
        with open_weights(path) as weights:
            assert read_tensor(weights, "after") == small
    finally:
        path.unlink(missing_ok=True)
