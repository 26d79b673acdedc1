"""The scripts of tools/peers, as far as they run without a GPU."""

import contextlib
import importlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

PEERS = Path(__file__).resolve().parent.parent / "peers"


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


def test_the_h100_baseline_replays_a_graph_for_each_size(h100, monkeypatch, tmp_path):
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
    small = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 4}
    h100.run({**h100.GEOMETRY_27B, **small}, "cpu", [3, 9], tmp_path / "peer.json")

    passes = json.loads((tmp_path / "peer.json").read_text())["passes"]
    assert [(each["rows"], len(each["all_ms"])) for each in passes] == [(3, h100.REPLAYS), (9, h100.REPLAYS)]
    assert len(replays) == 2 * (2 + h100.REPLAYS)


def test_the_cpu_baseline_gives_both_sides_the_same_work(hunch, smollm2, tmp_path):
    flags = ["--hunch", hunch, "--threads", "1", "--rows", "100", "--repeats", "1", "--out", tmp_path / "peer.json"]
    subprocess.run([sys.executable, PEERS / "cpu.py", smollm2, *flags], check=True)
    (result,) = json.loads((tmp_path / "peer.json").read_text())["passes"]
    assert result["rows"] == 100
    assert result["difference"] <= 0.002
