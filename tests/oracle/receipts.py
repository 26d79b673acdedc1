"""Seeded receipts for the tests of `hunch compare` and `hunch calibrate`."""

import hashlib
import json
import struct
import subprocess
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]


def answer(probabilities: Any) -> dict[str, Any]:
    return {"probabilities": [float(p) for p in probabilities], "predicted": int(np.argmax(probabilities))}


def tempered(probabilities: Any, factor: float) -> Any:
    weights = np.power(probabilities, 1 / factor)
    return weights / weights.sum()


def row(name: object, probabilities: Any, expected: int | None = 0, **fields: Any) -> Row:
    """Without probabilities, a refusal."""
    return {
        "id": str(name),
        "question": "decision",
        "set": "rows",
        "family": None,
        "group": None,
        "type": "choice",
        "digest": "0" * 16,
        "context": {"knowledge": None, "attention_mode": None},
        "status": 422 if probabilities is None else 200,
        "input_tokens": 9,
        "latency_ms": 10.0,
        "pass_ms": None,
        "answer": None if probabilities is None else answer(probabilities),
        "expected": expected,
        **fields,
    }


def two_runs(seed: int, requests: int) -> tuple[list[Row], list[Row]]:
    """A request has one to three questions. The rows of set `grouped` share groups, in which B goes wrong together."""
    random = np.random.default_rng(seed)
    runs: tuple[list[Row], list[Row]] = ([], [])
    for request in range(requests):
        group = request // 8 if request % 2 else None
        is_broken = group is not None and group % 7 == 0
        fields = {"set": "single" if group is None else "grouped", "group": None if group is None else f"g{group}"}
        latencies = random.lognormal([4, 3.3], 0.6)
        for question, kind in enumerate(["noul", "choice", "score"][: random.integers(1, 4)]):
            logits = random.normal(0, 2.5, 2 + question)
            expected = int(random.choice(len(logits), p=tempered(np.exp(logits), 1.6)))
            noisy = -logits if is_broken else logits + random.normal(0, 0.8, len(logits))
            for run, own, ms in zip(runs, (logits, noisy), latencies, strict=True):
                probabilities = None if random.random() < 0.02 else tempered(np.exp(own), 1)
                named = {"question": f"q{question}", "type": kind, "latency_ms": ms, **fields}
                run.append(row(request, probabilities, None if request % 11 == 0 else expected, **named))
    return runs


def canonical(value: Any) -> str:
    """The text that docs/reference/receipts.md says `items_sha256` is the hash of."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{canonical(key)}:{canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return struct.pack(">d", value + 0.0).hex()
    return json.dumps(value, ensure_ascii=False)


def quality(rows: list[Row]) -> dict[str, Any] | None:
    scored = [each for each in rows if each["expected"] is not None]
    if not scored:
        return None
    valid = [each for each in scored if each["answer"]]
    right, squared_error, gaps = 0, 0.0, np.zeros(10)
    for each in valid:
        probabilities, predicted = each["answer"]["probabilities"], each["answer"]["predicted"]
        right += predicted == each["expected"]
        squared_error += sum((p - (label == each["expected"])) ** 2 for label, p in enumerate(probabilities))
        gaps[min(int(10 * probabilities[predicted]), 9)] += (predicted == each["expected"]) - probabilities[predicted]
    return {
        "scored": len(scored),
        "right": right,
        "accuracy": right / len(scored),
        "brier": squared_error / len(valid) if valid else None,
        "ece": np.abs(gaps).sum() / len(valid) if valid else None,
    }


def parts(rows: list[Row], field: str) -> dict[str, Any]:
    found = {}
    for name in {each[field] for each in rows if field in each}:
        own = [each for each in rows if each.get(field) == name]
        refused = sum(each["answer"] is None for each in own)
        found[name] = {"questions": len(own), "refused": refused, "quality": quality(own)}
    return found


def summary(rows: list[Row], missing: int) -> dict[str, Any]:
    items = [list(own) for _, own in groupby(rows, lambda each: each["id"])]
    latencies = [item[0]["latency_ms"] for item in items]
    return {
        "items": len(items) + missing,
        "attempted": len(items),
        "valid": sum(all(each["answer"] for each in item) for item in items),
        "p50_ms": np.quantile(latencies, 0.5) if items else None,
        "p95_ms": np.quantile(latencies, 0.95) if items else None,
        "quality": quality(rows),
        "questions": len(rows),
        "refusals": Counter(each["cause"] for each in rows if "cause" in each),
        "by_set": parts(rows, "set"),
        "by_type": parts(rows, "type"),
    }


def write(path: Path, rows: list[Row], missing: int = 0, **fields: Any) -> Path:
    """`missing` is how many more requests the run was to send."""
    receipt = {
        "format": "hunch-eval",
        "version": 1,
        "date": "2026-01-01T00:00:00Z",
        "weights": "trained",
        "notes": [],
        "server": {"model": "m", "temperatures": {"noul": 1.0, "choice": 1.0, "score": 1.0}},
        "workload": "items",
        "files": [],
        "summary": summary(rows, missing),
        "items_sha256": hashlib.sha256(canonical(rows).encode()).hexdigest(),
        "items": rows,
    }
    path.write_text(json.dumps(receipt | fields))
    return path


def run(*command: Any, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report(*command: Any, status: int = 0) -> Any:
    return json.loads(run(*command, "--json", status=status).stdout)
