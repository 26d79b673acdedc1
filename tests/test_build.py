"""The build script, on machines unlike this one."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FLAGS = re.findall(r'"([^"]+)"', re.search(r"const FLAGS: .* = \[(.*)\];", (ROOT / "build.rs").read_text())[1])

# What glibc 2.42 adds to this header, under the same condition. Older ones spell the condition with C2X.
NEWER_MATHCALLS = """
#include_next <bits/mathcalls.h>
#if __GLIBC_USE (IEC_60559_FUNCS_EXT_C2X) || __GLIBC_USE (IEC_60559_FUNCS_EXT_C23)
__MATHCALL (rsqrt,, (_Mdouble_ __x));
#endif
"""


def test_the_kernels_compile_beside_the_rsqrt_of_glibc_2_42(tmp_path):
    (tmp_path / "bits").mkdir()
    (tmp_path / "bits/mathcalls.h").write_text(NEWER_MATHCALLS)

    def compile_with(flags):
        command = [os.environ["NVCC"], *flags, "-arch=sm_121a", "-I", tmp_path, "-I", ROOT / "kernels-ptx", "--ptx"]
        command += [ROOT / "kernels-ptx/portable/readout.cu", "-o", tmp_path / "out.ptx"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert compile_with(FLAGS).returncode == 0
    assert "rsqrt" in compile_with([flag for flag in FLAGS if "_SOURCE" not in flag]).stderr


def test_a_build_without_nvcc_is_made_again_once_there_is_one(tmp_path):
    if Path("/usr/local/cuda/bin/nvcc").exists():
        pytest.skip("every build here finds an nvcc")
    crate = tmp_path / "engine/runtime"
    for folder in (crate / "src", tmp_path / "kernels-ptx", tmp_path / "bin"):
        folder.mkdir(parents=True)
    for file in ("build.rs", "kernels-ptx/cards.txt"):
        shutil.copy(ROOT / file, tmp_path / file)
    shutil.copy(ROOT / "Cargo.lock", crate)
    (crate / "src/lib.rs").touch()
    package = '[package]\nname = "probe"\nedition = "2024"\nbuild = "../../build.rs"\n'
    (crate / "Cargo.toml").write_text(package + '[features]\ncuda = []\n[build-dependencies]\ncc = "1"\n')
    path = [str(tmp_path / "bin"), *(folder for folder in os.get_exec_path() if not Path(folder, "nvcc").exists())]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NVCC", "HUNCH_"))}
    environment |= {"PATH": os.pathsep.join(path), "CARGO_TARGET_DIR": str(tmp_path / "target")}

    def build():
        command = ["cargo", "check", "--offline", "--features", "cuda"]
        return subprocess.run(command, cwd=crate, env=environment, capture_output=True, text=True, check=True).stderr

    assert "no nvcc was found" in build()
    assert "Compiling" not in build()
    nvcc = tmp_path / "bin/nvcc"
    nvcc.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\necho release 13.0\n")
    nvcc.chmod(0o755)
    assert "no nvcc was found" not in build()
    assert (tmp_path / "asked").exists()
