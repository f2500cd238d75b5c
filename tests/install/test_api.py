"""The installed libraries and headers against api.txt, and the rules by which that record may change."""

import shutil
import subprocess
import sys

import api
import pytest


@pytest.fixture(scope="module")
def exports(libdir):
    return api.exports_of(libdir)


@pytest.fixture(scope="module")
def current(prefix, exports):
    return api.describe(prefix / "include", exports)


def test_nothing_recorded_has_changed(current):
    assert api.breaks(api.read_record(), current) == []


def test_everything_is_recorded(current):
    assert current == api.read_record(), "run `make generate`"


def test_every_library_defines_only_its_own_names(libdir):
    libraries = [path for path in libdir.glob("lib*") if not path.is_symlink()]
    assert len(libraries) == 4
    for library in libraries:
        names = api.defined_symbols(library)
        assert "wk_version" in names or "wk_model_open" in names
        assert [name for name in names if not name.startswith("wk_")] == [], library.name


def test_the_archives_have_every_export_and_share_no_name(libdir, exports):
    archives = {name: api.defined_symbols(libdir / f"{name}.a") for name in ("libwick", "libwick-models")}
    assert [name for name, library in exports.items() if name not in archives[library]] == []
    assert archives["libwick"] & archives["libwick-models"] == set()


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_only_the_python_module_may_use_private_names(prefix, libdir, current):
    """It comes in one wheel with its library. The others may be upgraded apart."""
    for user in (libdir / "libwick-models.so", prefix / "bin/wick"):
        used = [name for name in api.output_of("nm", "-D", "--undefined-only", user).split() if name.startswith("wk_")]
        assert "wk_fail" in used
        assert [name for name in used if f"function {name}" not in current] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
@pytest.mark.parametrize("name", ["libwick", "libwick-models"])
def test_the_soname_stays(libdir, name):
    assert f"soname: [{name}.so.0]" in api.output_of("readelf", "--dynamic", libdir / f"{name}.so")


def edited(prefix, folder, header, old, new):
    include = shutil.copytree(prefix / "include", folder / "include")
    path = include / "wick" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return include


DECODE_END = "} wk_decode_options;"
ALIGNED = "bool added __attribute__((aligned(8)));"


@pytest.mark.parametrize(
    "header, old, new, reason",
    [
        ("tokenizer.h", DECODE_END, ALIGNED + "bool more;" + DECODE_END, None),
        ("trace.h", "} wk_trace_row;", "int added;} wk_trace_row;", None),
        ("base.h", "} wk_status;", "WK_ADDED = 99} wk_status;", None),
        ("tokenizer.h", DECODE_END, "bool added;" + DECODE_END, "added lies in the 16 bytes of older programs"),
        ("tokenizer.h", DECODE_END, "int added; double more;" + DECODE_END, "added lies in the 16 bytes"),
        ("attention.h", "bool is_causal;", "bool is_causal, added;", "added lies in the"),
        ("attention.h", "double scale;", "double added, scale;", "scale was 'at 8, double' and is 'at 16, double'"),
        ("tensor.h", "int rank;", "int rank, added;", "wk_shape has no size field"),
        ("base.h", "WK_IO = 6", "WK_IO = 60", "WK_IO was '6 in wk_status'"),
        ("base.h", "wk_free(void *memory)", "wk_free(void *memory, int how)", "function wk_free was"),
        ("base.h", "WK_API void wk_free(void *memory);", "", "function wk_free is gone"),
    ],
)
def test_the_record_allows_growth_and_nothing_else(prefix, exports, current, tmp_path, header, old, new, reason):
    changed = api.describe(edited(prefix, tmp_path, header, old, new), exports)
    assert changed != current

    reasons = api.breaks(current, changed)
    assert any(reason in each for each in reasons) if reason else reasons == []


OLDER_PROGRAM = """
#include <string.h>
#include <wick/tokenizer.h>
int is_added_set(const wk_decode_options *given);
int main(void) {
    wk_decode_options options[2];
    memset(options, 1, sizeof options);
    options->size = sizeof *options;
    return is_added_set(options);
}
"""

NEWER_LIBRARY = """
#include <wick/tokenizer.h>
#include "core/options.h"
int is_added_set(const wk_decode_options *given) {
    wk_decode_options options;
    if (wk_read_options("", &options, sizeof options, given) != WK_OK || !options.skip_special_tokens) return 2;
    return options.added;
}
"""


@pytest.mark.parametrize("field, is_set", [(ALIGNED, 0), ("bool added;", 1)])
def test_only_an_aligned_field_is_unset_for_an_older_program(prefix, libdir, tmp_path, field, is_set):
    """The program's padding, and the bytes after its struct, are not zero."""
    include = edited(prefix, tmp_path, "tokenizer.h", DECODE_END, field + DECODE_END)
    newer, program = tmp_path / "newer.o", tmp_path / "program"
    api.output_of(
        "cc", f"-I{include}", f"-I{api.INCLUDE.parent}/src", "-c", "-o", newer, "-xc", "-", text=NEWER_LIBRARY
    )

    link = [newer, f"-L{libdir}", f"-Wl,-rpath,{libdir}", "-lwick"]
    api.output_of("cc", f"-I{prefix}/include", "-o", program, "-xc", "-", "-xnone", *link, text=OLDER_PROGRAM)
    assert subprocess.run(program).returncode == is_set
