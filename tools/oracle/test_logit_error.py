"""The comparison of two runs' answers: on figures worked by hand, and on a tiny model's real receipts."""

import json
import math
import subprocess
import sys

import logit_error
import pytest
from logit_error import Run, compare


def receipt(*questions, temperature=2.0):
    def item(index, logits):
        weights = [math.exp(logit / temperature / 1.5) for logit in logits]
        answer = {"probabilities": [weight / sum(weights) for weight in weights]}
        return {"id": str(index), "type": "choice", "input_tokens": 9, "answer": answer}

    temperatures = {"model": [{"temperature": temperature}], "choice": 1.5}
    server = {"model": "m", "revision": None, "temperatures": temperatures}
    return {"server": server, "files": [], "items": [item(*each) for each in enumerate(questions)]}


def test_logits_are_recovered_through_the_temperatures_and_a_shift_is_no_error():
    figures = compare(Run.of("a", receipt([1, -1], [0, 0, 3])), Run.of("b", receipt([-1, 1], [7, 7, 10])))
    assert figures["logit_spread"] == pytest.approx(math.sqrt((2 + 6) / 5))
    assert (figures["logit_rms"], figures["logit_largest"]) == pytest.approx((math.sqrt(8 / 5), 2))
    assert figures["probability_largest"] == pytest.approx(math.tanh(1 / 3))
    assert figures["probability_mean"] == pytest.approx(math.tanh(1 / 3) / 2)
    assert (figures["flipped"], figures["questions"], figures["logits"]) == (1, 2, 5)


def test_runs_that_cannot_be_compared_are_refused(tmp_path):
    run = Run.of("a", receipt([1, -1]))
    for other, message in [(receipt([1, -1], [0, 1]), "items"), (receipt([1, -1], temperature=1), "temperatures")]:
        with pytest.raises(SystemExit, match=f"differ in their {message}"):
            compare(run, Run.of("b", other))
    for content, message in [(receipt(), "no item"), (receipt([0, -9999]), "probability of 0"), ({}, "not a receipt")]:
        (tmp_path / "bad.json").write_text(json.dumps(content))
        with pytest.raises(SystemExit, match=message):
            Run.read(tmp_path / "bad.json")


def test_coarser_activations_give_more_error(hunch, tiny, tmp_path, monkeypatch):
    bench = [hunch, "bench", "--synthetic", "--limit", "6", "--sweep", "none", "--model", tiny("d3-ultra-nvfp4")]
    for precision in ("exact", "w4a8", "w4a4"):
        subprocess.run([*bench, "--precision", precision, "--results", tmp_path / precision], check=True)
    paths = [str(next((tmp_path / precision).iterdir())) for precision in ("exact", "exact", "w4a8", "w4a4")]
    monkeypatch.setattr(sys, "argv", ["", *paths, "--out", str(tmp_path / "errors.json")])
    logit_error.main()
    same, w4a8, w4a4 = json.loads((tmp_path / "errors.json").read_text())[:3]
    assert 0 == same["logit_rms"] < w4a8["logit_rms"] < w4a4["logit_rms"] < w4a4["logit_spread"]
