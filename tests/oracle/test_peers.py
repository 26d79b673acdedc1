"""The scripts of tools/scripts, as far as they run without a GPU."""

import contextlib
import importlib
import json
import math
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import samples
import torch
import vision
from families import FAMILIES
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

PEERS = Path(__file__).resolve().parents[2] / "tools/scripts"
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


def test_the_cpu_baseline_gives_both_sides_the_same_work(hunch, smollm2, tmp_path, monkeypatch):
    flags = ["--hunch", hunch, "--threads", "1", "--rows", "100", "--repeats", "1", "--out", tmp_path / "peer.json"]
    monkeypatch.syspath_prepend(PEERS)
    monkeypatch.setattr(sys, "argv", ["", *map(str, [smollm2, *flags])])
    runpy.run_path(str(PEERS / "cpu.py"), run_name="__main__")
    (result,) = json.loads((tmp_path / "peer.json").read_text())["passes"]
    assert result["rows"] == 100
    assert result["difference"] <= 0.002


@pytest.mark.parametrize(("like", "family"), [("d3-ultra", "d3"), ("d3-edge", "d3"), ("tern-35b-a3b", "tern")])
def test_the_peer_captures_the_model_with_its_own_mask_and_head(tiny, replays, monkeypatch, like, family):
    monkeypatch.syspath_prepend(PEERS)
    peer = importlib.import_module("peer")
    # In FP32, where a wrong mask stands out from the rounding.
    monkeypatch.setattr(peer, "DTYPE", torch.float32)
    found = peer.Peer(tiny(like), family, "cpu").measure(samples.SINGLE)

    expected = FAMILIES[family](tiny(like)).probabilities(samples.SINGLE)
    assert samples.largest_difference(found["probabilities"], expected) < 1e-5
    assert (found["way"], found["attention"]) == ("graph", "FLASH_ATTENTION")
    assert (found["experts_hit"] is not None) == (family == "tern")


def run_script(script, hunch, tmp_path, *flags, env=None):
    command = [sys.executable, script, "--hunch", hunch, "--device", "cpu", "--out", tmp_path / "out.json", *flags]
    return subprocess.run(command, env=env).returncode, json.loads((tmp_path / "out.json").read_text())


def test_side_by_side_goes_on_after_a_model_fails_and_leaves_no_checkpoint(hunch, tmp_path):
    flags = ["--tiny", "--no-peer", "--scratch", tmp_path, "--rows", "300", "--models", "clef-flash", "d3-edge"]
    status, report = run_script(PEERS / "side_by_side.py", hunch, tmp_path, *flags, "--", "--family", "d3")
    assert status == 1 and "hunch did not start" in report["models"]["clef-flash"]["failed"]
    assert [each["hunch"]["rows"] for each in report["models"]["d3-edge"]["passes"]] == [300]
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


def test_a_checkpoint_waits_for_room_and_one_that_never_fits_is_refused(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(PEERS)
    checkpoints = importlib.import_module("checkpoints")
    monkeypatch.setattr(checkpoints, "room_in", lambda _: 10e9)
    # It records which folders there are as it starts.
    synth = ["sh", "-c", 'mkdir "$4" && ls "$4/.." >"$4/beside"', "synth"]
    with checkpoints.Checkpoints(synth, {"a": 6e9, "b": 11e9, "c": 6e9}, tmp_path) as written:
        with written.folder("a"), written.paused():
            assert not written.written["c"].done()
        with pytest.raises(RuntimeError, match="it takes 11 GB"), written.folder("b"):
            pass
        with written.folder("c") as folder:
            assert (folder / "beside").read_text() == "c\n"


def test_the_long_state_is_judged_by_the_peak_of_the_samples(hunch, tiny, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\ncase $* in *loop*) printf '9\\n5000\\n';; esac; echo 700")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    flags = ["--model", tiny("intern-decision-4b"), "--scratch", tmp_path, "--tokens", "10", "--cases", "nvfp4"]
    status, report = run_script(PEERS / "long_state.py", hunch, tmp_path, *flags, env=env)
    found = report["cases"]["nvfp4"]
    assert (status, found["met"], found["peak_mib"], found["questions"]) == (1, False, 5000, 16)
    assert found["server"]["requantize"] == "nvfp4"


def test_the_image_peers_have_the_real_tower_and_run_at_toy_size(h100, monkeypatch):
    peers = importlib.import_module("image_peers")
    assert sum(weight.numel() for weight in peers.build_tower(peers.TOWER_27B, "meta").parameters()) == 460_730_096

    monkeypatch.setattr(peers, "TOWER_TOKENS", [4])
    monkeypatch.setattr(peers, "GRIDS", {"96x64": (2, 3)})
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 32}
    geometry = h100.GEOMETRY_27B | SMALL | {"num_hidden_layers": 1, "linear_num_value_heads": 16}
    summed, whole = peers.measure(["libraries", "transformers"], tower, geometry, 5, "cpu")
    assert summed["sum_ms"] > summed["cublas"]["median_ms"] > 0
    assert whole["rows"] == 11 and whole["median_ms"] > 0


def test_the_decoding_baseline_resizes_as_hunch_does_and_times_both(hunch, tiny, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    decode = importlib.import_module("decode")
    assert smart_resize(decode.HEIGHT, decode.WIDTH, 32, vision.LEAST_PIXELS, vision.MOST_PIXELS) == decode.RESIZED

    monkeypatch.setattr(decode, "WIDTH", 320)
    monkeypatch.setattr(decode, "HEIGHT", 240)
    flags = [tiny("d3-edge"), "--hunch", hunch, "--repeats", "1", "--out", tmp_path / "decode.json"]
    monkeypatch.setattr(sys, "argv", ["", *map(str, flags)])
    decode.main()
    report = json.loads((tmp_path / "decode.json").read_text())
    assert report["hunch_ms"] > 0 and report["peer_ms"] > 0
