"""Times Intern-Decision-4B on 16 questions about a 32k-token state, and finds the most GPU memory that it takes.

The weights are random. The memory is the whole card's, from before the launch to the last answer, so nothing else may
use the card. The exit status is 1 if a limit is missed. Flags after `--` go to `hunch serve`.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from serving import LOOPBACK, Server

MODEL = "intern-decision-4b"
# Each with its flags, and the most ms and MiB.
CASES = {"bf16": ([], 650, 8822), "nvfp4": (["--requantize", "nvfp4"], 500, 4000)}
QUESTIONS = 16
# Enough for the template and the questions in the tokenizer that `hunch synth` generates.
OTHER_TOKENS = 1500
SAMPLING_MS = 20


@contextlib.contextmanager
def sampled_mib() -> Iterator[list[int]]:
    """The list is filled when the block ends."""
    samples: list[int] = []
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen([*query, f"--loop-ms={SAMPLING_MS}"], stdout=log) as sampler:
            try:
                yield samples
                samples.append(int(subprocess.check_output(query)))
            finally:
                sampler.terminate()
        log.seek(0)
        samples += [int(line) for line in log if line.strip().isdecimal()]


def measure(arguments: argparse.Namespace, folder: Path, flags: list[str]) -> dict[str, Any]:
    flags = [*flags, "--max-context", str(arguments.tokens + OTHER_TOKENS), "--pack-memory", "0", "--verify", "none"]
    flags += ["--device", arguments.device, *arguments.flags]
    with tempfile.TemporaryDirectory() as results, contextlib.ExitStack() as serving:
        with sampled_mib() as samples:
            server = serving.enter_context(Server(arguments.hunch, folder, flags))
            bench = [arguments.hunch.absolute(), "bench", "--synthetic", "--limit", "0", "--sweep", "none"]
            bench += ["--url", f"http://{LOOPBACK}:{server.port}", "--scaling", f"{arguments.tokens}x{QUESTIONS}"]
            ran = subprocess.run([*bench, "--results", results], capture_output=True, text=True)
        if ran.returncode != 0:
            raise RuntimeError(ran.stderr.strip())
        (receipt,) = (json.loads(path.read_bytes()) for path in Path(results).iterdir())
    (point,) = receipt["scaling"]
    times = {
        name: point[name] for name in ("state_tokens", "questions", "rows", "median_ms", "latencies_ms", "pass_ms")
    }
    return {"flags": flags, "server": receipt["server"], **times, "peak_mib": max(samples), "samples": len(samples)}


def within_limits(arguments: argparse.Namespace, folder: Path, case: str) -> dict[str, Any]:
    """With the limit as its budget; or, if hunch cannot start in that, with none, to show by how much it is missed."""
    flags, most_ms, most_mib = CASES[case]
    found: dict[str, Any] = {"most_ms": most_ms, "most_mib": most_mib, "met": False, "failures": []}
    for budget in (["--memory-budget", f"{most_mib}MiB"], []):
        try:
            found |= measure(arguments, folder, [*flags, *budget])
            return found | {"met": found["median_ms"] <= most_ms and found["peak_mib"] <= most_mib}
        except RuntimeError as error:
            found["failures"].append(str(error))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hunch", type=Path, default=Path("target/release/hunch"), help="the binary")
    parser.add_argument("--model", type=Path, help="a folder to use, in place of a new one")
    parser.add_argument("--scratch", type=Path, default=Path("/dev/shm"), help="where a new one is written")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--tokens", type=int, default=32743, help="of the state")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    parser.add_argument("flags", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    cases = {}
    with tempfile.TemporaryDirectory(prefix="hunch-", dir=arguments.scratch) as scratch:
        folder = arguments.model or Path(scratch)
        if not arguments.model:
            subprocess.run([arguments.hunch.absolute(), "synth", "--like", MODEL, "--out", folder], check=True)
        for case in arguments.cases:
            found = cases[case] = within_limits(arguments, folder, case)
            print(case, json.dumps({name: value for name, value in found.items() if name != "server"}), flush=True)
            if arguments.out:
                report = {"format": "hunch-long-state", "version": 1, "cases": cases}
                arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    return int(not all(found["met"] for found in cases.values()))


if __name__ == "__main__":
    sys.exit(main())
