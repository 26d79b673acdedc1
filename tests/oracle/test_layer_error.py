"""The per-layer check, on a tiny model and the CPU: it passes hunch, and it fails what is wrong."""

import copy
import json
import math
import sys

import layer_error
import pytest
from model_files import ModelFiles
from traces import STATE_ROWS, Fork, run_traces


@pytest.fixture(scope="module")
def traced(hunch, tiny, tmp_path_factory):
    files = ModelFiles(tiny("d3-ultra-nvfp4"))
    fork = Fork(files)
    return (
        files,
        fork,
        run_traces([hunch, "trace"], files.folder, ["exact", "w4a4"], fork, tmp_path_factory.mktemp("trace")),
    )


def check(monkeypatch, hunch, folder, *flags):
    monkeypatch.setattr(sys, "argv", ["", str(folder), "--hunch", hunch, "--device", "cpu", *map(str, flags)])
    return layer_error.main()


def test_the_cpu_passes_in_both_precisions(monkeypatch, hunch, tiny, tmp_path):
    assert check(monkeypatch, hunch, tiny("d3-ultra-nvfp4"), "--out", tmp_path / "report.json") == 0
    report = json.loads((tmp_path / "report.json").read_text())["precisions"]
    exact, w4a8 = report["exact"], report["w4a8"]
    assert len(exact["layers"]) == len(w4a8["layers"]) == 4

    # FP32 has sixteen more bits than BF16.
    assert exact["worst_ratio"] < 0.01
    assert exact["logits"]["hunch"]["largest"] < 1e-4 < exact["logits"]["transformers"]["largest"]
    # Quantization outweighs BF16's rounding, so two simulations of one scheme have nearly the same error.
    for layer in w4a8["layers"]:
        assert layer["plain"]["hunch"] == pytest.approx(layer["plain"]["transformers"], rel=0.1)
    assert w4a8["logits"]["hunch"]["rms"] == pytest.approx(w4a8["logits"]["transformers"]["rms"], rel=0.25)


def test_a_coarser_quantization_fails(monkeypatch, hunch, traced):
    files, _, traces = traced
    monkeypatch.setattr(layer_error, "run_traces", lambda *_: {"w4a8": traces["w4a4"]})
    assert check(monkeypatch, hunch, files.folder, "--precisions", "w4a8") == 1


def test_one_wrong_row_and_one_nan_fail_in_their_own_layers(traced):
    files, fork, traces = traced
    trace = copy.deepcopy(traces["exact"])
    # Layer 1 leaves the first row after the fork as it found it.
    trace.inputs[2, STATE_ROWS] = trace.inputs[1, STATE_ROWS]
    trace.output[0, 0] = math.nan
    layers = layer_error.compare(files, fork, {"exact": trace})["exact"]["layers"]
    ratios = [layer_error.Errors(**layer["plain"]).ratio for layer in layers]
    assert ratios[0] < 0.01
    assert layer_error.LARGEST_RATIO < ratios[1] < ratios[3] == math.inf


def test_a_model_with_nothing_to_quantize_is_refused(monkeypatch, hunch, tiny):
    with pytest.raises(SystemExit, match="w4a8 was asked for, but hunch ran exact"):
        check(monkeypatch, hunch, tiny("d3-lite"))
