"""How far the answers of one run of `hunch bench` are from another's, on the same model and items.

Each receipt is compared with every one before it, so the most exact comes first. A logit is recovered from its
probability and the temperatures, less the mean over its question's options, which no answer depends on.
"""

import argparse
import itertools
import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Run:
    name: str
    # What must be the same in two runs for their answers to be comparable.
    given: dict[str, Any]
    setup: dict[str, Any]
    # By item.
    probabilities: list[list[float]]
    logits: list[list[float]]

    @classmethod
    def read(cls, path: Path) -> "Run":
        try:
            return cls.of(path.name, json.loads(path.read_bytes()))
        except KeyError as error:
            raise SystemExit(f"error: {path} is not a receipt of hunch bench: it lacks {error}") from None
        except (OSError, ValueError, TypeError) as error:
            raise SystemExit(f"error: cannot use {path}: {error}") from None

    @classmethod
    def of(cls, name: str, receipt: dict[str, Any]) -> "Run":
        server, items = receipt["server"], receipt["items"]
        if not items:
            raise ValueError("no item was sent")
        temperatures = server["temperatures"]
        probabilities, logits = [], []
        for item in items:
            if not item["answer"] or min(item["answer"]["probabilities"]) <= 0:
                raise ValueError(f"item {item['id']} has no answer, or a probability of 0, which hides its logit")
            # An item is one question, so the first row of the model's table holds.
            temperature = temperatures["model"][0]["temperature"] * temperatures[item["type"]]
            raw = [temperature * math.log(p) for p in item["answer"]["probabilities"]]
            probabilities.append(item["answer"]["probabilities"])
            logits.append([logit - statistics.fmean(raw) for logit in raw])
        given = {
            **{field: server[field] for field in ("model", "revision", "temperatures")},
            "files": receipt["files"],
            "items": [(item["id"], item["input_tokens"]) for item in items],
        }
        setup = {field: server.get(field) for field in ("card", "precision", "way", "kernels", "requantize")}
        return cls(name, given, setup, probabilities, logits)


def root_mean_square(questions: list[list[float]]) -> float:
    return math.sqrt(statistics.fmean(value**2 for values in questions for value in values))


def differences(ours: list[list[float]], reference: list[list[float]]) -> list[list[float]]:
    return [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(ours, reference, strict=True)]


def compare(reference: Run, run: Run) -> dict[str, Any]:
    for field, value in reference.given.items():
        if run.given[field] != value:
            raise SystemExit(f"error: {run.name} and {reference.name} differ in their {field}.")
    errors = differences(run.logits, reference.logits)
    changes = [max(map(abs, change)) for change in differences(run.probabilities, reference.probabilities)]
    pairs = zip(run.probabilities, reference.probabilities, strict=True)
    return {
        "run": run.setup,
        "reference": reference.setup,
        "questions": len(errors),
        "logits": sum(map(len, errors)),
        "logit_spread": root_mean_square(reference.logits),
        "logit_rms": root_mean_square(errors),
        "logit_largest": max(abs(error) for question in errors for error in question),
        "probability_mean": statistics.fmean(changes),
        "probability_largest": max(changes),
        "flipped": sum(a.index(max(a)) != b.index(max(b)) for a, b in pairs),
    }


def table(comparisons: list[dict[str, Any]]) -> str:
    def name(setup: dict[str, Any]) -> str:
        requantized = f", `--requantize {setup['requantize']}`" if setup["requantize"] else ""
        return f"`{setup['precision']}` ({setup['kernels']}){requantized}"

    lines = [
        "| Run | Against | Logits' spread | Logit error, RMS (largest) | Probability change, mean (largest) | Flips |",
        "|---|---|---:|---:|---:|---:|",
    ]
    figures = (
        "{logit_spread:.2f} | {logit_rms:.3f} ({logit_largest:.2f}) | "
        "{probability_mean:.3f} ({probability_largest:.3f}) | {flipped} of {questions}"
    )
    lines += [f"| {name(each['run'])} | {name(each['reference'])} | {figures.format(**each)} |" for each in comparisons]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="a receipt")
    parser.add_argument("others", type=Path, nargs="+", help="more receipts")
    parser.add_argument("--out", type=Path, help="write the figures here, as JSON")
    arguments = parser.parse_args()
    runs = [Run.read(path) for path in (arguments.reference, *arguments.others)]
    comparisons = [compare(reference, run) for reference, run in itertools.combinations(runs, 2)]
    print(table(comparisons))
    if arguments.out:
        arguments.out.write_text(json.dumps(comparisons, indent=1) + "\n")


if __name__ == "__main__":
    main()
