"""gpu_agreement.py with the CPU in the card's place."""

import json
import sys

import gpu_agreement
import pytest
import samples


@pytest.fixture
def run(hunch, tmp_path, monkeypatch):
    """Gives the exit status and the cases."""
    monkeypatch.setattr(gpu_agreement, "REQUESTS", [samples.TICKET])

    def run(model, weights, *card_flags):
        flags = ["--hunch", hunch, "--device", "cpu", "--models", model, "--weights", weights]
        monkeypatch.setattr(sys, "argv", ["", *flags, "--out", str(tmp_path / "out.json"), "--", *card_flags])
        return gpu_agreement.main(), json.loads((tmp_path / "out.json").read_text())["cases"]

    return run


def test_a_wrong_mask_fails(run):
    status, (case,) = run("h2o-lightning-4b", "bf16", "--attention-mode", "causal")
    assert (status, case["agrees"], case["limit"]["largest"]) == (1, False, 0.02)


@pytest.mark.parametrize("precision", ["w4a8", "w4a4"])
def test_the_limit_follows_the_precisions_noise_and_dead_heads_are_over_it(run, precision):
    status, (sound, planted) = run("d3-ultra", "nvfp4", "--precision", precision)
    assert (status, sound["agrees"], planted["agrees"]) == (0, True, False)
    assert sound["difference"]["largest"] == 0
    assert 0 < 2 * sound["noise"]["mean"] == sound["limit"]["mean"] == planted["limit"]["mean"]


def test_limits_that_let_the_planted_fault_through_fail_the_run(run, monkeypatch):
    monkeypatch.setattr(gpu_agreement, "EXACT_LIMIT", 1.0)
    status, (sound, planted) = run("d3-ultra", "bf16")
    assert (status, sound["passed"], planted["passed"]) == (1, True, False)
