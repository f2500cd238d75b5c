"""A user's project, outside the checkout, that fetches the working tree from a git URL and builds it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from api import output_of

TOP = Path(__file__).parents[2]

# The quickest build, since the kernels have tests of their own.
QUICK = ["-DWICK_CPU_ISAS=plain", "-DWICK_CUDA=OFF", "-DCMAKE_C_FLAGS_RELEASE=-O0 -Dalways_inline=unused"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The project's build folder. It chose no build type."""
    work = tmp_path_factory.mktemp("fetch")
    git = ["git", "--git-dir", work / "wick.git", "--work-tree", TOP, "-C", TOP]
    output_of("git", "init", "--quiet", "--bare", "--initial-branch=main", work / "wick.git")
    listed = output_of("git", "-C", TOP, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    output_of(*git, "update-index", "--add", "--remove", "-z", "--stdin", text=listed)
    output_of(*git, "-c", "user.name=check", "-c", "user.email=check@localhost", "commit", "--message=The working tree")

    source = shutil.copytree(TOP / "tests/install/user", work / "user")
    build = work / "build"
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DWICK_GIT=file://{work}/wick.git", *QUICK)
    output_of("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    return build


@pytest.mark.parametrize("kind", ["", "_static"])
def test_its_programs_run_a_model(project, tiny, kind):
    assert output_of(project / f"tensors{kind}", "cpu").endswith(" 2 -4\n")
    assert output_of(project / f"story_c{kind}", tiny, "abc") == "defgh\n"
    assert output_of(project / f"story_cpp{kind}", tiny, "abc") == "defgh\n"


def test_wick_is_optimized_and_the_project_keeps_its_own_flags(project):
    commands = json.loads(output_of("ninja", "-C", project, "-t", "compdb"))
    compiles = {each["output"]: each["command"].split() for each in commands if each["output"].endswith(".o")}
    [kernel, *_] = [words for output, words in compiles.items() if "wick-cpu-plain" in output]
    assert "-Dalways_inline=unused" in kernel

    include = f"-I{project}/_deps/wick-src/include"
    for program in ["story_c", "story_c_static"]:
        flags = [word for word in compiles[f"CMakeFiles/{program}.dir/story.c.o"] if word.startswith("-")]
        assert flags == [include, "-MD", "-MT", "-MF", "-o", "-c"]


def test_the_project_keeps_its_settings(project):
    cache = (project / "CMakeCache.txt").read_text().splitlines()
    assert "CMAKE_BUILD_TYPE:STRING=" in cache
    assert [line for line in cache if line.startswith(("BUILD_", "CPACK_", "JSON_C", "PCRE2", "UTF8PROC"))] == []
    assert (project / "libown.a").exists()
    assert not (project / "compile_commands.json").exists()


def test_it_builds_tests_and_installs_nothing_else_of_wicks(project, tmp_path):
    built = {path.name.partition(".")[0] for path in (project / "_deps/wick-build").glob("*wick*")}
    assert built == {"libwick", "libwick-models"}
    assert json.loads(output_of("ctest", "--test-dir", project, "--show-only=json-v1"))["tests"] == []

    output_of("cmake", "--install", project, "--prefix", tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["story_c_static"]
