"""The files that can only be linted: nothing here has systemd running, Docker or a cluster."""

import re
import subprocess

import pytest


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_systemd_accepts_the_unit_and_rates_its_sandbox(program, root, binary, tmp_path):
    unit = tmp_path / "hunch.service"
    text = (root / "tools/deploy/hunch.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/hunch", str(binary.absolute())))
    # An unknown key is only a warning.
    assert "hunch.service" not in run(program("systemd-analyze"), "verify", unit)
    run(program("systemd-analyze"), "security", "--offline=true", "--threshold=25", unit)


def test_the_manifest_fits_the_schemas_of_kubernetes(program, root):
    said = run(program("kubernetes-validate"), "--strict", root / "tools/deploy/kubernetes.yaml")
    assert len(re.findall("passed for resource", said)) == 4, said


@pytest.mark.parametrize("name", ["hunch.service", "Dockerfile", "kubernetes.yaml"])
def test_every_variable_is_one_that_serve_reads(root, binary, name):
    used = set(re.findall(r"HUNCH_\w+", (root / "tools/deploy" / name).read_text()))
    assert used and used <= set(re.findall(r"HUNCH_\w+", run(binary, "serve", "--help")))
