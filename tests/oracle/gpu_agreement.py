"""Each family's tiny checkpoint on a GPU against the CPU at the same precision, in BF16 and requantized.

The limits for rounded activations come from the noise that the precision makes on the CPU. One model is also run with
dead heads planted in the GPU's copy, and those cases must disagree.

It needs no package. A case that fails leaves the others running, and the exit status is then 1. Flags after `--` go to
the GPU's `hunch serve`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from samples import LONG, MANY, SINGLE, TICKET, Json, largest_difference, probabilities_of

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools/scripts"))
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
PLANTED_MODEL = "d3-ultra"
# Rounded activations hide a small fault in their noise, so requantized weights are compared without them too.
FORMATS = ["bf16", "fp8", "nvfp4", "fp8-exact", "nvfp4-exact"]
# What rounding to BF16 between operations may move a probability by. The CPU keeps FP32, so it cannot show this noise.
EXACT_LIMIT = 0.02
# Two independent draws of one noise differ by 1.4 times that noise. The rest is for the scatter of so few requests,
# which is wider for the largest difference than for the mean.
MEAN_FACTOR = 2
LARGEST_FACTOR = 3

REQUESTS = [TICKET, SINGLE, LONG, MANY]
# Asked as well where activations are rounded. The questions of one request share that noise, so it takes many
# requests to measure it.
CRATES: list[Json] = [
    {
        "state": f"Crate {number * 7919 % 1000} weighs {number * 37 % 101} kg and goes to dock {number}.",
        "questions": {
            "lift": {"type": "choice", "instructions": f"Who lifts at {number}?", "criteria": dict.fromkeys("wxyz")}
        },
    }
    for number in range(32)
]

# By request, question and option.
Answers = list[list[list[float]]]


@dataclass(frozen=True)
class Case:
    model: str
    weights: str
    is_planted: bool = False


@dataclass(frozen=True)
class Difference:
    """Of each question's most changed probability. In the mean, every request counts the same."""

    mean: float
    largest: float

    @classmethod
    def between(cls, ours: Answers, theirs: Answers) -> Self:
        requests = [
            [largest_difference([a], [b]) for a, b in zip(*pair, strict=True)]
            for pair in zip(ours, theirs, strict=True)
        ]
        return cls(statistics.fmean(map(statistics.fmean, requests)), max(map(max, requests)))


def answers(hunch: Path, folder: Path, flags: list[str], requests: list[Json]) -> tuple[Json, Answers]:
    with Server(hunch, folder, ["--max-context", "4096", "--pack-memory", "0", *flags]) as server:
        with Client(server.port) as client:
            responses = [json.loads(client.ask(json.dumps(request).encode()).body) for request in requests]
        return json.loads(server.get("/v1/info")), [probabilities_of(response) for response in responses]


def with_dead_heads(folder: Path) -> Path:
    """A copy of a BF16 model whose DeltaNet heads give zeros, because their gates are shut."""
    copy = Path(shutil.copytree(folder, f"{folder}-planted", ignore=shutil.ignore_patterns("SHA256SUMS")))
    for path in copy.glob("*.safetensors"):
        with path.open("r+b") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            for name, tensor in json.loads(file.read(header_bytes)).items():
                if name.endswith("in_proj_z.weight"):
                    start, end = tensor["data_offsets"]
                    file.seek(8 + header_bytes + start)
                    file.write(bytes(end - start))
    return copy


def measure(arguments: argparse.Namespace, folder: Path, case: Case) -> Json:
    hunch = arguments.hunch.absolute()
    synth = subprocess.run([hunch, "synth", "--tiny", "--like", case.model, "--out", folder], capture_output=True)
    if synth.returncode != 0:
        raise RuntimeError(synth.stderr.decode())
    stored_as, _, precision = case.weights.partition("-")
    flags = MODELS[case.model] + ([] if stored_as == "bf16" else ["--requantize", stored_as])
    requests = REQUESTS if stored_as == "bf16" or precision == "exact" else REQUESTS + CRATES

    # The cases share the card, which slows each one's start-up check.
    on_card = ["--device", arguments.device, "--kernel-check-seconds", "120", *arguments.flags]
    on_card += ["--precision", precision] if precision else []
    info, gpu = answers(hunch, with_dead_heads(folder) if case.is_planted else folder, flags + on_card, requests)

    def on_cpu(precision: str) -> Answers:
        cpu_flags = ["--precision", precision, "--device", "cpu", "--threads", "2"]
        return answers(hunch, folder, flags + cpu_flags, requests)[1]

    cpu = on_cpu("w4a8-two-terms" if info["way"] == "two-nvfp4-terms" else info["precision"])
    noise = None if info["precision"] == "exact" else Difference.between(cpu, on_cpu("exact"))
    limit = Difference(EXACT_LIMIT, EXACT_LIMIT)
    if noise:
        limit = Difference(MEAN_FACTOR * noise.mean, LARGEST_FACTOR * noise.largest)
    difference = Difference.between(gpu, cpu)
    agrees = difference.mean <= limit.mean and difference.largest <= limit.largest
    fallback = (info["kernel_check"] or {}).get("fell_back_from")
    return {
        **{name: info[name] for name in ("card", "family", "precision", "kernels")},
        "fell_back_from": fallback,
        "questions": sum(map(len, cpu)),
        "difference": asdict(difference),
        "noise": asdict(noise) if noise else None,
        "limit": asdict(limit),
        "agrees": agrees,
        "passed": agrees != case.is_planted and not fallback,
    }


def compare(arguments: argparse.Namespace, case: Case) -> Json:
    try:
        with tempfile.TemporaryDirectory(prefix="hunch-") as scratch:
            return asdict(case) | measure(arguments, Path(scratch) / case.model, case)
    except Exception as error:
        return asdict(case) | {"passed": False, "failed": f"{type(error).__name__}: {error}"}


def line(found: Json) -> str:
    words = ["ok  " if found["passed"] else "FAIL", f"{found['model']:24}{found['weights']:11}"]
    if "failed" in found:
        return " ".join([*words, found["failed"]])
    words += [f"{found['precision']:5}", found["kernels"]]
    words += [f"{name} {found['difference'][name]:.4f} of {found['limit'][name]:.4f}" for name in ("mean", "largest")]
    if found["is_planted"]:
        words.append("with dead heads, which must be over")
    if found["fell_back_from"]:
        words.append(f"fell back from {found['fell_back_from']}")
    return " ".join(words)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hunch", type=Path, default=Path("target/release/hunch"), help="the binary")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=min(12, len(os.sched_getaffinity(0))), help="cases at once")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    parser.add_argument("flags", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    asked = [Case(model, weights) for model in arguments.models for weights in arguments.weights]
    asked += [Case(case.model, case.weights, is_planted=True) for case in asked if case.model == PLANTED_MODEL]
    cases = []
    with ThreadPoolExecutor(arguments.jobs) as threads:
        for found in threads.map(lambda case: compare(arguments, case), asked):
            cases.append(found)
            print(line(found), flush=True)
            if arguments.out:
                report = {"format": "hunch-gpu-agreement", "version": 2, "cases": cases}
                arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    return int(not all(found["passed"] for found in cases))


if __name__ == "__main__":
    sys.exit(main())
