"""Each family's tiny checkpoint on a GPU against the CPU at the same precision, in BF16 and requantized.

It needs no package. A case that fails leaves the others running, and the exit status is then 1. Flags after `--` go to
the GPU's `hunch serve`.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from samples import LONG, MANY, SINGLE, TICKET, Json, largest_difference, probabilities_of

sys.path.append(str(Path(__file__).resolve().parent.parent / "load"))
from serving import Client, Server

# The floor is off, because it turns the least difference near one half into a jump.
MODELS = {
    "d3-edge": [],
    "d3-ultra": [],
    "intern-decision-4b": [],
    "h2o-lightning-4b": [],
    "h2o-lightning-4b-v1.2.1": ["--noul-floor", "0"],
    "clef-flash": [],
    "tern-35b-a3b": [],
    "qwen3.5-4b": [],
}
FORMATS = {"bf16": [], "fp8": ["--requantize", "fp8"], "nvfp4": ["--requantize", "nvfp4"]}
# Rounded activations hide a small fault in their noise, so requantized weights are compared without them too.
FORMATS |= {f"{name}-exact": [*flags, "--precision", "exact"] for name, flags in FORMATS.items() if flags}
# By the precision that the GPU runs. docs/testing.md has the reasons.
TOLERANCES = {"exact": 0.02, "w4a8": 0.1, "w4a4": 0.2}
REQUESTS = [TICKET, SINGLE, LONG, MANY]


def answers(hunch: Path, folder: Path, flags: list[str]) -> tuple[Json, list[list[float]]]:
    with Server(hunch, folder, ["--max-context", "4096", "--pack-memory", "0", *flags]) as server:
        with Client(server.port) as client:
            responses = [json.loads(client.ask(json.dumps(request).encode()).body) for request in REQUESTS]
        return json.loads(server.get("/v1/info")), [each for one in responses for each in probabilities_of(one)]


def compare(arguments: argparse.Namespace, scratch: Path, model: str, weights: str) -> Json:
    hunch, folder, flags = arguments.hunch.absolute(), scratch / f"{model}-{weights}", MODELS[model] + FORMATS[weights]
    found = {"model": model, "weights": weights, "agrees": False}
    try:
        synth = subprocess.run([hunch, "synth", "--tiny", "--like", model, "--out", folder], capture_output=True)
        if synth.returncode != 0:
            raise RuntimeError(synth.stderr.decode())
        # The cases share the card, which slows each one's start-up check.
        on_card = ["--device", arguments.device, "--kernel-check-seconds", "120", *arguments.flags]
        info, gpu = answers(hunch, folder, [*flags, *on_card])
        precision = [] if "--precision" in flags else ["--precision", info["precision"]]
        _, cpu = answers(hunch, folder, [*flags, *precision, "--device", "cpu", "--threads", "2"])
    except Exception as error:
        return found | {"failed": f"{type(error).__name__}: {error}"}
    fallback = (info["kernel_check"] or {}).get("fell_back_from")
    difference, tolerance = (
        largest_difference(gpu, cpu),
        TOLERANCES["exact" if weights == "bf16" else info["precision"]],
    )
    return found | {
        **{name: info[name] for name in ("card", "family", "precision", "kernels")},
        "fell_back_from": fallback,
        "questions": len(cpu),
        "mean_difference": sum(largest_difference([a], [b]) for a, b in zip(gpu, cpu, strict=True)) / len(cpu),
        "largest_difference": difference,
        "tolerance": tolerance,
        "agrees": difference <= tolerance and not fallback,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hunch", type=Path, default=Path("target/release/hunch"), help="the binary")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=min(12, len(os.sched_getaffinity(0))), help="cases at once")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    parser.add_argument("flags", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    cases, asked = [], dict.fromkeys(itertools.product(arguments.models, arguments.weights))
    with tempfile.TemporaryDirectory(prefix="hunch-") as scratch, ThreadPoolExecutor(arguments.jobs) as threads:
        for found in threads.map(lambda case: compare(arguments, Path(scratch), *case), asked):
            cases.append(found)
            outcome = (
                "{precision:5} {kernels} largest {largest_difference:.4f} of {tolerance}, mean {mean_difference:.4f}"
            )
            fallback = f"fell back from {found['fell_back_from']}" if found.get("fell_back_from") else ""
            said = found.get("failed") or outcome.format(**found)
            print(
                "ok  " if found["agrees"] else "FAIL",
                f"{found['model']:24}{found['weights']:11}",
                said,
                fallback,
                flush=True,
            )
            if arguments.out:
                report = {"format": "hunch-gpu-agreement", "version": 1, "cases": cases}
                arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    return int(not all(found["agrees"] for found in cases))


if __name__ == "__main__":
    sys.exit(main())
