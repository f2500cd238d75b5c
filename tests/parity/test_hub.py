"""Wick and huggingface_hub share one cache: each finds, and neither repeats, the other's downloads."""

import subprocess
import sys

import files_api
import huggingface_hub as hub
import pytest
from files_api import CANCELLED, NETWORK, NOT_FOUND, WickError, fetch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"]
ABSENT = "adapter_config.json"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def status_of(name, **options):
    with pytest.raises(WickError) as caught:
        fetch(MODEL, name, **options)
    return caught.value.status


def layout(cache):
    return {
        path.relative_to(cache): path.readlink() if path.is_symlink() else path.read_bytes()
        for folder in ["blobs", "refs", "snapshots"]
        for path in cache.glob(f"models--*/{folder}/**/*")
        if not path.is_dir()
    }


def test_same_layout(cache, tmp_path):
    for name in FILES:
        fetch(MODEL, name)
        hub.hf_hub_download(MODEL, name, cache_dir=tmp_path / "theirs")

    assert len(layout(cache)) == 2 * len(FILES) + 1
    assert layout(cache) == layout(tmp_path / "theirs")


def test_they_use_our_cache(cache):
    for name in FILES:
        assert str(fetch(MODEL, name)) == hub.hf_hub_download(MODEL, name, cache_dir=cache, local_files_only=True)

    assert status_of(ABSENT) == NOT_FOUND
    assert hub.try_to_load_from_cache(MODEL, ABSENT, cache_dir=cache) is hub._CACHED_NO_EXIST

    scan = hub.scan_cache_dir(cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos] == [(MODEL, len(FILES), ["main"])]


def test_we_use_their_cache(cache, monkeypatch):
    theirs = [hub.hf_hub_download(MODEL, name, cache_dir=cache) for name in FILES]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    assert [str(fetch(MODEL, name)) for name in FILES] == theirs
    assert status_of("model.safetensors") == NETWORK


def test_we_use_their_list_of_files(cache, monkeypatch):
    try:
        snapshot = hub.snapshot_download(MODEL, allow_patterns=FILES, cache_dir=cache)
    except hub.errors.LocalEntryNotFoundError as error:
        pytest.skip(f"the hub does not list this commit's files: {error.__cause__}")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    for name in FILES:
        assert str(fetch(MODEL, name)) == f"{snapshot}/{name}"
    assert status_of(ABSENT) == NOT_FOUND
    assert status_of("model.safetensors") == NETWORK


def test_commit_as_revision(cache):
    commit = hub.model_info(MODEL).sha
    assert fetch(MODEL, "config.json", revision=commit).parent.name == commit
    assert not list(cache.glob("*/refs"))


def test_resume(cache, tmp_path):
    theirs = tmp_path / hub.hf_hub_download(MODEL, "tokenizer.json", cache_dir=tmp_path / "theirs")
    assert status_of("tokenizer.json", progress=lambda done, total: False) == CANCELLED

    [partial] = cache.glob("*/blobs/*.incomplete")
    partial.write_bytes(theirs.read_bytes()[:1_000_001])
    seen = []
    ours = fetch(MODEL, "tokenizer.json", progress=lambda done, total: seen.append(done) or True)

    assert min(seen) == 1_000_001
    assert ours.read_bytes() == theirs.read_bytes()


def test_processes_at_once(cache, tmp_path):
    command = [sys.executable, files_api.__file__, MODEL, "tokenizer.json"]
    ours = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    theirs = hub.hf_hub_download(MODEL, "tokenizer.json", cache_dir=cache)
    assert [process.communicate(timeout=600)[0].strip() for process in ours] == [theirs] * 4

    hub.hf_hub_download(MODEL, "tokenizer.json", cache_dir=tmp_path / "alone")
    assert layout(cache) == layout(tmp_path / "alone")
