"""Counts the bytes that each kernel of one pass moves, with Nsight Compute. docs/reference/benchmark.md has the method.

Flags after `--` go to `hunch bench`. With `--kernels sm121-twin` on a Hopper card, these are a DGX Spark's kernels.
"""

import argparse
import csv
import json
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SECTOR_BYTES = 32
# Each counter's field in the result, and the bytes of one count. These three need no replay of a kernel.
COUNTERS = {
    "dram__bytes_read.sum": ("dram_read_mb", 1),
    "dram__bytes_write.sum": ("dram_written_mb", 1),
    # Global memory alone, since a twin may spill registers where the real kernel does not.
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": ("stored_mb", SECTOR_BYTES),
}
# The last kernel of a pass.
READOUT = "readout"

Kernels = dict[str, Counter[str]]


def passes_in(log: Iterable[str]) -> list[Kernels]:
    """Sums ncu's CSV by pass and by kernel. A GEMM's sizes of tile count as one kernel."""
    passes: list[Kernels] = []
    kernels: Kernels = defaultdict(Counter)
    for line in csv.DictReader(line for line in log if line.startswith('"')):
        field, unit_bytes = COUNTERS[line["Metric Name"]]
        name = re.sub(r"_\d+$", "", line["Kernel Name"])
        for key in ("all", name):
            kernels[key][field] += int(line["Metric Value"].replace(",", "")) * unit_bytes
        if name == READOUT and len(kernels[name]) == len(COUNTERS):
            passes.append(kernels)
            kernels = defaultdict(Counter)
    return passes


def in_megabytes(kernels: Kernels) -> dict[str, dict[str, int]]:
    return {name: {field: round(count / 1e6) for field, count in counts.items()} for name, counts in kernels.items()}


def count(hunch: Path, rows: list[int], flags: list[str], scratch: Path) -> dict[str, Any]:
    log = scratch / "counters.csv"
    # By default ncu empties L2 before each kernel, and sets the card's clocks.
    ncu = ["ncu", "--cache-control", "none", "--clock-control", "none", "--profile-from-start", "off"]
    ncu += ["--target-processes", "application-only", "--metrics", ",".join(COUNTERS)]
    ncu += ["--csv", "--print-units", "base", "--log-file", str(log)]
    bench = [str(hunch.absolute()), "bench", "--synthetic", "--limit", "0", "--profile", "--results", str(scratch)]
    subprocess.run([*ncu, *bench, "--sweep", ",".join(map(str, rows)), *flags], check=True, stdout=subprocess.DEVNULL)
    (receipt,) = (json.loads(path.read_bytes()) for path in scratch.glob("*.json"))
    passes = zip(receipt["profile"], passes_in(log.read_text().splitlines()), strict=True)
    return {
        "format": "hunch-bytes",
        "version": 1,
        "server": receipt["server"],
        "passes": [{"rows": profile["rows"], "kernels": in_megabytes(kernels)} for profile, kernels in passes],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hunch", type=Path, required=True, help="the binary")
    parser.add_argument("--rows", type=int, nargs="+", default=[288, 1100])
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    parser.add_argument("flags", nargs="*", help="for hunch bench")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = count(arguments.hunch, arguments.rows, arguments.flags, Path(scratch))
    for counted in result["passes"]:
        print(f"{counted['rows']:>6} rows{'':14}", *(f"{field:>18}" for field, _ in COUNTERS.values()))
        for name, figures in counted["kernels"].items():
            print(f"{name:<25}", *(f"{figures[field]:>18,}" for field, _ in COUNTERS.values()))
    if arguments.out:
        arguments.out.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
