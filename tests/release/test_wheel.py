"""The wheel, from the binary that the checks have built, and the audit that refuses one whose tag would be untrue."""

import json
import os
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
OWN = platform.machine()
OTHER = "aarch64" if OWN == "x86_64" else "x86_64"
OWN_GLIBC = platform.libc_ver()[1]


def pack(binary, out, architecture=OWN, glibc=OWN_GLIBC):
    command = [sys.executable, ROOT / "tools/deploy/pack_wheel.py", binary, "--out", out]
    command += ["--architecture", architecture, "--glibc", glibc]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def compiled(path, source, *flags):
    subprocess.run(["cc", "-x", "c", "-", "-o", path, *flags], input=source, text=True, check=True)
    return path


def test_the_installed_wheel_answers_the_readmes_request(tmp_path):
    packed = pack(os.environ["HUNCH_BIN"], tmp_path)
    assert packed.returncode == 0, packed.stderr
    wheel = Path(packed.stdout.strip())
    assert wheel.name.endswith(f"-py3-none-manylinux_{OWN_GLIBC.replace('.', '_')}_{OWN}.whl")

    response = json.loads(subprocess.check_output([sys.executable, ROOT / "tests/release/try_wheel.py", wheel]))
    assert response["model"] == "tiny" and list(response["answers"]) == ["unhappy", "team"]
    assert 0 < response["answers"]["unhappy"]["noul"] < 1
    assert response["answers"]["team"]["choice"] in ("shipping", "billing")


def refusal(binary, tmp_path, **tag):
    packed = pack(binary, tmp_path / "out", **tag)
    assert packed.returncode == 1 and not (tmp_path / "out").exists()
    return packed.stderr


def test_a_symbol_of_a_newer_glibc_is_refused(tmp_path):
    binary = compiled(tmp_path / "program", "int gettid(void); int main(void) { return gettid(); }")
    assert "GLIBC_2.30" in refusal(binary, tmp_path, glibc="2.28")


def test_a_library_that_a_machine_may_lack_is_refused(tmp_path):
    compiled(tmp_path / "libextra.so", "int extra(void) { return 0; }", "-shared")
    source = "int extra(void); int main(void) { return extra(); }"
    binary = compiled(tmp_path / "program", source, f"-L{tmp_path}", "-lextra")
    assert "It needs libextra.so" in refusal(binary, tmp_path)


def test_another_architectures_binary_is_refused(tmp_path):
    binary = compiled(tmp_path / "program", "int main(void) { return 0; }")
    assert OWN in refusal(binary, tmp_path, architecture=OTHER)


@pytest.mark.parametrize(("tag", "status"), [(f"v{VERSION}", 0), (VERSION, 1), (f"v{VERSION}1", 1), ("", 1)])
def test_a_release_is_made_only_from_the_tag_of_its_version(tag, status):
    checked = subprocess.run([ROOT / "tools/deploy/check_tag.sh", tag], capture_output=True, text=True, check=False)
    assert checked.returncode == status
    assert (f"should be v{VERSION}" in checked.stderr) == (status == 1)
