"""Whatever the manual names exists: pages, anchors, files, functions, variables and make targets."""

import functools
import re
import subprocess

import pytest
from pages import EXAMPLES, PAGES, ROOT, prose_of, quoted_in

LINK = re.compile(r"\]\(([^)\s]+)\)")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def sources():
    """The text of each file that is no page."""
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    paths = [ROOT / name for name in listing.decode().split("\0") if name and not name.endswith(".md")]
    return {path: path.read_text(errors="replace") for path in paths if path.is_file()}


@functools.cache
def words_in_sources():
    return set(re.findall(r"\w+", "\n".join(sources().values())))


@each_page
def test_links(page):
    for link in LINK.findall(re.sub(r"`[^`]*`", "", prose_of(page))):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in LINK.findall(prose_of(PAGES[0]))}
    assert set(PAGES[1:]) <= linked


def test_the_pages_that_the_sources_name():
    named = {name for text in sources().values() for name in re.findall(r"\bdocs/[a-z-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@each_page
def test_paths(page):
    folders = "bench|cli|cmake|examples|include|python|scripts|sim|src|tests"
    paths = [span for span in quoted_in(page) if re.fullmatch(rf"({folders})/[\w./-]*", span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_names_of_functions_and_variables(page):
    """One that ends in an underscore may also be the start of others, and one in capitals stands for any."""
    names = set(re.findall(r"\b(?:wk|WK|WICK)_\w+", page.read_text())) - {"wk_NAME"} - words_in_sources()
    starts = {
        name for name in names if name.endswith("_") and any(word.startswith(name) for word in words_in_sources())
    }
    made_up = {"wk_exp2", "wk_exp2_"} if page.name == "adding-an-op.md" else set()
    assert names - starts - made_up == set()


@each_page
def test_make_targets(page):
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    blocks = [example.code for example in EXAMPLES if example.page == page and example.language == "sh"]
    for line in [*quoted_in(page), *"".join(blocks).splitlines()]:
        for named in re.findall(r"(?:^| )make((?: [a-z][a-z-]*)+)", line.partition("#")[0]):
            assert set(named.split()) <= targets, line


@each_page
def test_no_example_escapes_the_tests(page):
    assert {each.language for each in EXAMPLES if each.page == page} <= {"c", "cpp", "python", "sh", "cmake", "text"}
    indented = re.findall(r"(?<=\n\n)(?:    .*\n)+", prose_of(page))
    assert [block for block in indented if re.search(r"\bwk_\w+\(|\bwick\.\w+\(|\bwick [a-z]+ -", block)] == []
