"""The scripts of tools/peers, as far as they run without a GPU."""

import contextlib
import importlib
import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

PEERS = Path(__file__).resolve().parent.parent / "peers"
SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 4}


@pytest.fixture
def h100(monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    return importlib.import_module("h100")


def test_the_h100_baseline_has_the_27b_geometry(h100):
    model = h100.build(h100.GEOMETRY_27B, "meta")
    assert sum(parameter.numel() for parameter in model.parameters()) == 25_624_600_064
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}


def test_the_h100_baseline_refuses_to_run_without_fla(h100, monkeypatch):
    monkeypatch.setattr(sys, "argv", [""])
    with pytest.raises(SystemExit, match="could not import FLA"):
        h100.main()


@pytest.fixture
def replays(monkeypatch):
    """Stands in for a card's graphs, and grows by one at each replay."""
    replays = []
    for name, stand_in in {
        "get_device_name": lambda: "no card",
        "synchronize": lambda: None,
        "Stream": lambda: None,
        "stream": contextlib.nullcontext,
        "CUDAGraph": lambda: SimpleNamespace(replay=lambda: replays.append(1)),
        "graph": contextlib.nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return replays


def test_the_h100_baseline_replays_a_graph_for_each_size(h100, replays, tmp_path):
    h100.run({**h100.GEOMETRY_27B, **SMALL}, "cpu", [3, 9], tmp_path / "peer.json")

    passes = json.loads((tmp_path / "peer.json").read_text())["passes"]
    assert [(each["rows"], len(each["all_ms"])) for each in passes] == [(3, 7), (9, 7)]
    assert len(replays) == 2 * (2 + 7)


@pytest.fixture
def libraries(monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    return importlib.import_module("libraries")


def test_the_libraries_multiply_all_of_the_27b_s_projections(libraries):
    timed = libraries.Libraries(libraries.GEOMETRY_27B, "meta")
    assert sum(math.prod(timed.shapes[name]) for name in timed.calls) == 24_326_963_200
    assert [timed.calls.count(name) for name in ("delta_in", "qkv", "down")] == [48, 16, 64]


def test_the_libraries_sum_is_that_of_a_whole_pass_and_needs_every_term(libraries, replays, monkeypatch, tmp_path):
    # Every graph takes 8 ms. A CPU has flash attention, but neither cuDNN nor FLA.
    monkeypatch.setattr(libraries, "time_ms", lambda _: 8.0)
    monkeypatch.setattr(libraries, "replays_ms", lambda run: (run(), [8.0])[1])
    monkeypatch.setattr(libraries, "card_state", lambda: {"watts": 1.0})
    geometry = libraries.GEOMETRY_27B | SMALL | {"head_dim": 16, "linear_key_head_dim": 4, "linear_value_head_dim": 4}

    def run():
        passed = libraries.run(geometry, "cpu", [3], libraries.PARTS, tmp_path / "libraries.json")
        report = json.loads((tmp_path / "libraries.json").read_text())
        return passed, [failure["part"] for failure in report["failures"]], *report["passes"]

    passed, failures, figures = run()
    assert (passed, failures, "sum_ms" in figures) == (False, ["cudnn", "fla"], False)
    assert [figures[name] for name in ("projections_ms", "flash_ms", "sustained_projections_ms")] == [16, 8, 8]

    scan = SimpleNamespace(chunk_gated_delta_rule=lambda *_, **__: None)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", scan)
    monkeypatch.setattr(libraries, "sdpa_kernel", contextlib.nullcontext)
    passed, failures, figures = run()
    assert (passed, figures["sum_ms"], figures["sustained_sum_ms"]) == (True, 16 + 3 + 8, 8 + 3 + 8)


def test_what_nvidia_smi_does_not_know_is_left_out(libraries, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert libraries.card_state() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '1410, 2619, 698.25, [N/A], 61'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert libraries.card_state() == {"sm_mhz": 1410, "memory_mhz": 2619, "watts": 698.25, "celsius": 61}


def test_the_cpu_baseline_gives_both_sides_the_same_work(hunch, smollm2, tmp_path):
    flags = ["--hunch", hunch, "--threads", "1", "--rows", "100", "--repeats", "1", "--out", tmp_path / "peer.json"]
    subprocess.run([sys.executable, PEERS / "cpu.py", smollm2, *flags], check=True)
    (result,) = json.loads((tmp_path / "peer.json").read_text())["passes"]
    assert result["rows"] == 100
    assert result["difference"] <= 0.002
