import functools
import lzma
import os
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]

# The models are small, and on a busy machine torch's threads mostly wait for each other.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def hunch():
    """The binary, in FP32 on the CPU, and deaf to the developer's own settings."""
    binary = Path(os.environ.get("HUNCH_BIN", ROOT / "target/release/hunch")).resolve()
    assert binary.exists(), f"{binary} is missing: run `cargo build --release`, or set HUNCH_BIN"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HUNCH_")]:
            patch.delenv(name)
        patch.setenv("HUNCH_DEVICE", "cpu")
        patch.setenv("HUNCH_PRECISION", "exact")
        yield str(binary)


@pytest.fixture(scope="session")
def tiny(hunch, tmp_path_factory):
    """Gives the folder of a tiny random checkpoint in a catalogued model's format."""

    @functools.cache
    def synthesize(like):
        folder = tmp_path_factory.mktemp(like)
        subprocess.run([hunch, "synth", "--tiny", "--like", like, "--out", folder], check=True)
        return folder

    return synthesize


@pytest.fixture(scope="session")
def smollm2(hunch):
    fetch = [hunch, "fetch", "--model", "smollm2-135m-instruct"]
    return Path(subprocess.run(fetch, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


@pytest.fixture(scope="session")
def reference_data():
    """Gives the path of a file that belongs to others, or skips."""

    def find(name):
        path = Path(os.environ.get("HUNCH_REFERENCE_DATA", ROOT.parent / "shared/data")) / name
        if not path.exists():
            assert os.environ.get("CI") != "true", f"{path} is absent, and CI skips nothing"
            pytest.skip(f"{path} is absent")
        return path

    return find


@pytest.fixture(scope="session")
def qwen_tokenizer(reference_data, tmp_path_factory):
    file = tmp_path_factory.mktemp("qwen") / "tokenizer.json"
    file.write_bytes(lzma.decompress(reference_data("d3/tokenizer.json.xz").read_bytes()))
    return file
