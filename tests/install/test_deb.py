"""The Debian package: its fields and files, and the command that it holds."""

import re
import subprocess
from pathlib import Path

import pytest
from api import output_of

pytestmark = pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="needs Debian's tools")


def owner_of(soname):
    folder = output_of("cc", "-print-multiarch").strip()
    return output_of("dpkg-query", "--search", f"*/lib/{folder}/{soname}").partition(":")[0]


def test_the_package(build, tiny, tmp_path):
    output_of("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path)
    [package] = tmp_path.glob("wick_*.deb")
    root = tmp_path / "root"
    output_of("dpkg-deb", "--raw-extract", package, root)

    assert output_of("dpkg-deb", "--field", package, "Maintainer") == "The Wick authors\n"
    assert "ldconfig" in (root / "DEBIAN/triggers").read_text()
    assert {path.name for path in root.iterdir()} == {"DEBIAN", "usr"}
    for pattern in [
        "include/wick/wick.h",
        "lib/**/libwick.a",
        "lib/**/libwick-models.so.0",
        "lib/**/pkgconfig/wick-models.pc",
        "lib/**/cmake/wick/wick-config.cmake",
        "share/bash-completion/completions/wick",
        "share/zsh/vendor-completions/_wick",
        "share/fish/vendor_completions.d/wick.fish",
        "share/doc/wick/copyright",
    ]:
        assert len(list(root.glob(f"usr/{pattern}"))) == 1, pattern
    assert not (root / "usr/share/zsh/site-functions").exists()

    # The library names all that it links or opens. Of two versions that it would take, one is installed.
    [library] = root.glob("usr/lib/**/libwick-models.so")
    named = set(re.findall(rb"\0(lib[\w-]+\.so\.\d+)(?=\0)", library.read_bytes()))
    named = {name.decode() for name in named if not name.startswith(b"libwick")}
    installed = named & set(output_of("/sbin/ldconfig", "-p").split())
    assert {name.partition(".so")[0] for name in installed} >= {"libcurl", "libzip", "libjpeg", "libjson-c"}

    depends = {each.split()[0] for each in output_of("dpkg-deb", "--field", package, "Depends").split(",")}
    assert depends >= {owner_of(name) for name in installed} | {"ca-certificates"}

    generate = [root / "usr/bin/wick", "generate", "-m", tiny, "--prompt", "abc", "--max-tokens", "5"]
    assert subprocess.run(generate, capture_output=True, text=True).stdout == "defgh\n"
