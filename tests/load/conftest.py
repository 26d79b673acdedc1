import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools/scripts"))


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("HUNCH_BIN", ROOT / "target/release/hunch"))


@pytest.fixture(scope="session")
def model(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "micro"
    subprocess.run([binary, "synth", "--like", "micro", "--out", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds one by its variable, beside Python or on the PATH."""

    def find(name):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
        found = os.environ.get(name.upper().replace("-", "_")) or shutil.which(name, path=path)
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return found

    return find
