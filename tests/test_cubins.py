"""Reads the cubins inside the binary. No card has run Ampere's, Ada's or Blackwell's, so this vouches for them."""

import functools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
PARAMS = (Path(__file__).parent.parent / "kernels-ptx/params.h").read_text()
CARDS = (Path(__file__).parent.parent / "kernels-ptx/cards.txt").read_text()
TARGETS = [row.split()[1] for row in CARDS.splitlines() if not row.startswith("#")]
SM12X = ["sm_121a", "sm_120f"]
GEMMS = [f"{kind}_{features}" for kind in ("w4a4", "w4a8", "w8a8", "bf16") for features in (128, 256)]

# An MMA holds its tensor core for 16 clocks and two warps share one, so up to 15 other instructions would be free.
MOST_OTHERS_PER_MMA = 2.5
# A branch stops the assembler from interleaving rows, and a lane has 36 rows in each of an epilogue's four forms.
MOST_EPILOGUE_BRANCHES = 45


def run(*command):
    environment = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    run(os.environ["HUNCH_BIN"], "kernels", "--dump", folder)
    return folder


@functools.cache
def disassemble(cubin):
    """By kernel, a list of (address, opcode, operands)."""
    parts = re.split(r"Function : (\w+)", run("cuobjdump", "-sass", cubin))
    line = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]*)([^;]*);")
    return {
        name: [(int(at, 16), opcode, rest) for at, opcode, rest in line.findall(text)]
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def count(code, kind):
    return sum(opcode.startswith(kind) for _, opcode, _ in code)


def loops(code):
    for at, opcode, rest in code:
        if opcode.startswith("BRA") and (start := int(rest.split()[-1], 16)) <= at:
            yield [opcode for address, opcode, _ in code if start <= address <= at and opcode != "NOP"]


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "sm_90a"])
def test_nothing_spills_calls_the_driver_or_has_static_shared_memory(images, target):
    cubins = list(images.glob(f"*.{target}.cubin"))
    assert len(cubins) >= 9
    for cubin in cubins:
        assert b"__cuda_syscall" not in cubin.read_bytes(), cubin.name
        usages = re.findall(
            r"Function (\w+):\s+REG:\d+ STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)", run("cuobjdump", "-res-usage", cubin)
        )
        assert usages, cubin.name
        for name, stack, shared, local in usages:
            # The driver reserves the first 1,024 bytes, which the limit already leaves out.
            assert (stack, local) == ("0", "0") and int(shared) <= 1024, f"{name} for {target}"


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
def test_ampere_and_ada_have_a_cubin_of_every_portable_source(images, target):
    sources = (Path(__file__).parent.parent / "kernels-ptx/portable").glob("*.cu")
    assert {cubin.name.split(".")[0] for cubin in images.glob(f"*.{target}.cubin")} == {path.stem for path in sources}


@pytest.mark.parametrize(("gemm", "stages"), [("bf16_128x128", 1), ("fp8_256x128", 2), ("nvfp4_256x128", 2)])
@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
def test_the_portable_gemms_largest_tile_has_a_lean_main_loop(images, target, gemm, stages):
    code = disassemble(images / f"gemm.{target}.cubin")[f"gemm_{gemm}"]
    mmas = 128 * stages
    [turn] = (loop for loop in loops(code) if sum("MMA" in opcode for opcode in loop) == mmas)
    assert (len(turn) - mmas) / mmas <= MOST_OTHERS_PER_MMA
    assert sum(opcode.startswith("BRA") for opcode in turn) == 1


@pytest.mark.parametrize(("file", "least_mmas"), [("attention", 50), ("delta_scan", 40), ("tower_attention", 24)])
def test_hoppers_mixers_issue_their_mmas_in_batches(images, file, least_mmas):
    for code in disassemble(images / f"sm90_{file}.sm_90a.cubin").values():
        assert count(code, "HGMMA") >= least_mmas and count(code, "WARPGROUP.DEPBAR") <= count(code, "HGMMA") / 6


@pytest.mark.parametrize("target", SM12X)
def test_a_tile_of_int8_keys_takes_three_quarters_of_the_mmas(images, target):
    code = disassemble(images / f"attention.{target}.cubin")["attend"]
    tiles = {
        tuple(sum(opcode.startswith(kind) for opcode in loop) for kind in ("IMMA", "HMMA")) for loop in loops(code)
    }
    assert tiles - {(0, 0)} == {(0, 128), (32, 64)}


def test_hoppers_own_kernels_do_not_spill(images):
    usage = "".join(run("cuobjdump", "-res-usage", cubin) for cubin in images.glob("sm90_*.cubin"))
    stacks = re.findall(r"STACK:(\d+)", usage)
    assert len(stacks) >= 3 * 18 + 8 and set(stacks) == {"0"}


def test_every_launch_on_ampere_ada_and_sm12x_fits_its_shared_memory():
    sizes = dict(re.findall(r"(\w+)_SHARED_BYTES = (\d+)", PARAMS))
    assert {"SM121_GEMM", "GEMM", "ATTENTION", "DELTA_SCAN"} <= sizes.keys()
    assert all(int(size) <= 101_376 for name, size in sizes.items() if not name.startswith(("SM90", "SM100")))


@pytest.mark.parametrize("gemm", GEMMS)
@pytest.mark.parametrize("target", SM12X)
def test_an_sm12x_gemm_is_native_and_its_main_loop_is_lean(images, target, gemm):
    code = disassemble(images / f"sm121_gemm.{target}.cubin")[f"sm121_gemm_{gemm}"]
    opcodes = [opcode for _, opcode, _ in code]
    wanted = {
        "w4": "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X",
        "w8": "QMMA.16832.F32.E4M3.E4M3" if target == "sm_121a" else "QMMA.SF.16832.F32.E4M3.E4M3",
        "bf": "HMMA.16816.F32.BF16",
    }[gemm[:2]]
    mmas = {opcode for opcode in opcodes if "MMA" in opcode}
    assert len(mmas) == 1 and mmas.pop().startswith(wanted)
    assert sum(opcode.startswith("USETMAXREG") for opcode in opcodes) == 2
    assert any(opcode.startswith("UBLKCP") for opcode in opcodes)
    assert gemm[:2] != "w4" or any("E2M1" in opcode and opcode.startswith("F2FP") for opcode in opcodes)

    # A whole stage of a full tile: its wait, its loads, its MMAs and its release.
    full = 72 if gemm.startswith("w4a8") else 36
    stages = [loop for loop in loops(code) if sum("MMA" in opcode for opcode in loop) == full]
    stage = min((loop for loop in stages if any("TRYWAIT" in opcode for opcode in loop)), key=len)
    others = (len(stage) - full) / full
    print(f"{target} {gemm}: {others:.2f} other instructions an MMA")
    assert others <= MOST_OTHERS_PER_MMA
    # TMA refills the stage, so its reads are fenced off from the async proxy before it is given back.
    fences = [at for at, opcode in enumerate(stage) if opcode.startswith("FENCE.VIEW.ASYNC")]
    [arrival] = (at for at, opcode in enumerate(stage) if opcode.startswith("SYNCS.ARRIVE"))
    last_read = max(at for at, opcode in enumerate(stage) if opcode.startswith("LDS"))
    assert any(last_read < at < arrival for at in fences)


@pytest.mark.parametrize("gemm", GEMMS)
@pytest.mark.parametrize("target", SM12X)
def test_an_sm12x_epilogue_has_no_branch_for_each_row(images, target, gemm):
    code = disassemble(images / f"sm121_gemm.{target}.cubin")[f"sm121_gemm_{gemm}"]
    last_mma = max(at for at, opcode, _ in code if "MMA" in opcode)
    last_store = max(at for at, opcode, _ in code if opcode.startswith("STG"))
    epilogue = [instruction for instruction in code if last_mma < instruction[0] <= last_store]
    assert count(epilogue, "STG") >= 3 * 36 and count(epilogue, "BRA") <= MOST_EPILOGUE_BRANCHES


@pytest.mark.parametrize("gemm", GEMMS)
def test_an_sm100_gemm_is_native(images, gemm):
    opcodes = {opcode for _, opcode, _ in disassemble(images / "sm100_gemm.sm_100f.cubin")[f"sm100_gemm_{gemm}"]}
    families = {opcode.split(".")[0] for opcode in opcodes}
    wanted = {"w4": "UTCOMMA", "w8": "UTCQMMA", "bf": "UTCHMMA"}[gemm[:2]]
    assert {family for family in families if "MMA" in family} == {wanted}
    assert {"UBLKCP", "UTCBAR", "LDTM"} <= families and ("UTCCP" in families) == (gemm[:2] == "w4")
    # Where the assembler cannot see that one lane issues an MMA, it wraps a loop of votes around it.
    assert not any(opcode.startswith("BRA.U.ANY") for opcode in opcodes)
