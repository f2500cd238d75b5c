"""The manual's own lines for an installed Wick build the README's program, which then runs."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

PAGES = runpy.run_path(str(Path(__file__).parents[1] / "manual/pages.py"))
README = PAGES["PAGES"][0]
(STORY,) = (example.code for example in PAGES["examples_in"]("c") if example.page == README)
RECIPES = [span for span in PAGES["quoted_in"](README) if span.startswith("cc story.c")]
RECIPES += [example.code for example in PAGES["examples_in"]("sh") if "cc story.c" in example.code]
(FINDING,) = (example.code for example in PAGES["examples_in"]("cmake") if "find_package" in example.code)


@pytest.fixture
def tell_story(tmp_path, prefix, libdir, tiny):
    """A folder with the hub id's name takes the model's place."""
    (tmp_path / "story.c").write_text(STORY)
    (tmp_path / "HuggingFaceTB").mkdir()
    (tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct").symlink_to(tiny)
    paths = {"PKG_CONFIG_PATH": libdir / "pkgconfig", "CMAKE_PREFIX_PATH": prefix, "LD_LIBRARY_PATH": libdir}

    def run(command):
        return subprocess.check_output(["sh", "-ec", command], cwd=tmp_path, env=os.environ | paths, text=True)

    def tell(recipe, program):
        run(recipe)
        assert run(program).startswith("tuvwxyz"), "the prompt ends with an s"

    return tell


@pytest.mark.skipif(sys.platform != "linux", reason="the lines have the flags of Linux's linker")
@pytest.mark.parametrize("recipe", RECIPES, ids=["README", "shared", "static"])
def test_with_pkg_config(tell_story, recipe):
    tell_story(recipe, "./a.out")


def test_with_cmake(tell_story, tmp_path):
    opening = "cmake_minimum_required(VERSION 3.18)\nproject(story C)\nadd_executable(story story.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(opening + FINDING)
    tell_story("cmake -B build && cmake --build build", "build/story")
