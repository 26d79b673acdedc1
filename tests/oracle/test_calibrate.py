"""`hunch calibrate`: when it declines, and that a server given its flag answers as it predicts."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from receipts import report, row, run, tempered, write

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools/scripts"))
from serving import LOOPBACK, launched


def nine_to_one(right, wrong, kind="choice", **fields):
    return [row(f"{kind}{i}", [0.9, 0.1], int(i >= right), type=kind, **fields) for i in range(right + wrong)]


@pytest.mark.parametrize(
    ("rows", "outcome", "words"),
    [
        (nine_to_one(15, 5), "too_few", "has 20 in 20"),
        (nine_to_one(75, 25, group="g"), "too_few", "has 100 in 1"),
        (nine_to_one(50, 0), "at_bound", "lower bound"),
        (nine_to_one(20, 30), "at_bound", "upper bound"),
        (nine_to_one(45, 5), "no_gain", "does not lower"),
    ],
)
def test_a_fit_that_cannot_be_trusted_gives_no_flag(hunch, tmp_path, rows, outcome, words):
    path = write(tmp_path / "a", rows)
    found = report(hunch, "calibrate", path)
    assert ([fit["outcome"] for fit in found["types"]], found["temperature"]) == (["no_rows", outcome, "no_rows"], None)
    assert words in run(hunch, "calibrate", path).stdout


def test_the_flag_is_composed_and_keeps_what_was_not_fitted(hunch, tmp_path):
    rows = nine_to_one(75, 25) + nine_to_one(75, 25, "noul") + [row("refused", None), row("one", [1.0], type="score")]
    server = {"temperatures": {"noul": 3.0, "choice": 1.5, "score": 0.123456}, "noul_floor": 0.9}
    printed = run(hunch, "calibrate", write(tmp_path / "a", rows, server=server)).stdout
    assert printed.endswith("--temperature noul=3,choice=3,score=0.123456\n")
    assert "--noul-floor 0" in printed and "one option: 2 rows" in printed
    foreign = report(hunch, "calibrate", write(tmp_path / "a", rows, server={"model": "other"}))
    assert (foreign["temperature"], foreign["types"][0]["factor"]) == (None, pytest.approx(2))


@pytest.mark.parametrize("floor", [0, 0.8])
def test_a_floor_that_the_receipt_does_not_record_is_noticed(hunch, tmp_path, floor):
    yeses = [max(p, floor) if p >= 0.5 else min(p, 1 - floor) for p in np.linspace(0.01, 0.99, 50)]
    rows = [row(index, [1 - yes, yes], index % 2, type="noul") for index, yes in enumerate(yeses)]
    printed = run(hunch, "calibrate", write(tmp_path / "a", rows)).stdout
    assert ("share the least confidence" in printed) == bool(floor)


def test_a_label_with_no_probability_still_counts_against_the_model(hunch, tmp_path):
    found = report(hunch, "calibrate", write(tmp_path / "a", [*nine_to_one(180, 20), row("sure", [1.0, 0.0], 1)]))
    assert found["types"][1]["factor"] > 1.3
    assert any("probability of 0" in note for note in found["notes"])


def test_a_receipt_without_labels_is_an_error(hunch, tmp_path):
    rows = [row("a", [0.9, 0.1], None)]
    assert "has both a label" in run(hunch, "calibrate", write(tmp_path / "a", rows), status=1).stderr
    assert "random" in run(hunch, "calibrate", write(tmp_path / "a", rows, weights="random"), status=1).stderr


def test_a_server_given_the_flag_answers_as_predicted(hunch, tiny, tmp_path):
    # Without its mark, a run on these weights keeps its labels.
    model = shutil.copytree(tiny("d3-nano"), tmp_path / "model", ignore=shutil.ignore_patterns("SHA256SUMS"))
    config = json.loads((model / "config.json").read_text())
    del config["hunch_synthetic"]
    (model / "config.json").write_text(json.dumps(config))
    questions = {
        "noul": {"type": "noul", "instructions": "Odd?"},
        "choice": {"type": "choice", "instructions": "Which?", "criteria": {"a": None, "b": None, "c": None}},
        "score": {"type": "score", "instructions": "Size?", "criteria": ["Small", "Large"]},
    }
    lines = [{"id": text, "body": {"state": text, "questions": questions}, "expected": None} for text in "1234"]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))

    def evaluate(name, temperature):
        with launched([hunch, "serve", "--model", model, "--temperature", temperature], os.environ) as (_, port):
            run(hunch, "eval", "--url", f"http://{LOOPBACK}:{port}", "--out", tmp_path / name, tmp_path / "rows.jsonl")
        return json.loads((tmp_path / name).read_text())

    first = evaluate("first.json", "noul=0.5,choice=0.7,score=0.3")
    # Each answer comes many times, with labels in the shares that a flatter model would give.
    labelled = [
        each | {"id": f"{each['id']}-{label}-{copy}", "expected": label}
        for each in first["items"]
        for label, share in enumerate(tempered(each["answer"]["probabilities"], 2.5))
        for copy in range(round(100 * share))
    ]
    found = report(hunch, "calibrate", write(tmp_path / "labelled.json", labelled, server=first["server"]))
    assert [fit["outcome"] for fit in found["types"]] == ["fitted"] * 3
    factors = {fit["type"]: fit["temperature"] / fit["run_temperature"] for fit in found["types"]}
    assert list(factors.values()) == pytest.approx([fit["factor"] for fit in found["types"]], rel=5e-4)

    second = evaluate("second.json", found["temperature"])
    assert len(second["items"]) == 12
    for before, after in zip(first["items"], second["items"], strict=True):
        predicted = tempered(before["answer"]["probabilities"], factors[before["type"]])
        np.testing.assert_allclose(after["answer"]["probabilities"], predicted, rtol=1e-9)
        assert after["answer"]["probabilities"] != pytest.approx(before["answer"]["probabilities"], abs=1e-3)
