"""tools/scripts at a size that a CPU can afford. No time is judged here."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from soak import Soak
from traffic import Exchange
from wire import Response


@pytest.fixture
def tool(root, binary, tmp_path):
    def run(name, *flags, status=0):
        out = tmp_path / "results.json"
        command = [sys.executable, root / "tools/scripts" / name, "--binary", binary, "--out", out, *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(out.read_text())

    return run


SIZES = "--short-rows 150 --baseline-rows 400 --pack-tokens 1000 --pack-memory 1MiB --samples 5 --seconds 0.2".split()
ON_THE_CPU = ["--", "--device", "cpu", "--threads", "1"]


def test_passes_and_packs_are_measured_and_give_the_same_bits(tool, model):
    flags = ["--parts", "bits,short,throughput,packs,leaving", "--long-rows", "4000", "--pause-ms", "5"]
    results = tool("measure.py", "--model", model, *SIZES, *flags, *ON_THE_CPU)
    assert results["setup"]["card"]
    assert all(results[part]["correct"] for part in ("bits", "short", "packs", "leaving"))
    assert (results["short"]["alone"]["rows"], results["short"]["long_alone"]["rows"]) == (150, 4000)
    assert results["short"]["long_finished"] == 4
    assert results["throughput"]["baseline"]["rows"] == 400
    assert results["throughput"]["short"]["requests_per_pass"] > 1
    assert results["packs"]["pack_tokens"] >= 1000


def test_reuse_and_turns_are_measured_and_give_the_same_bits(tool, model, tmp_path):
    model = shutil.copytree(model, tmp_path / "causal")
    config = model / "decision_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"prompt_layout": "plain", "attention_mode": "causal"})
    )
    parts = ["trace", "question", "unshared", "history", "cliff", "overload"]
    sizes = "--long-rows 4000 --baseline-rows 1500 --unshared-rows 1200 --cliff-rows 200,600 --seconds 0.2".split()
    flags = ["--parts", ",".join(parts), "--pack-memory", "4MiB", *sizes, *ON_THE_CPU, "--verify", "none"]
    results = tool("measure.py", "--model", model, *flags)
    assert all(results[part]["correct"] for part in parts)
    assert all(results[part]["warm"]["reused_rows"] > 1500 for part in ("trace", "question"))
    assert all(results["history"][way] for way in ("cold", "warm", "partly_warm", "evicted", "merged"))
    assert results["cliff"]["long_finished"] >= 3
    assert results["overload"]["delivered"] and results["overload"]["lone_long_status"] == 200


def test_a_part_that_fails_is_reported_and_the_next_runs(tool, model):
    flags = ["--parts", "leaving,packs", "--long-rows", "40000"]
    results = tool("measure.py", "--model", model, *SIZES, *flags, *ON_THE_CPU, status=1)
    assert "max_tokens_exceeded" in results["leaving"]["failed"]
    assert results["packs"]["correct"]


def test_a_soak_gets_no_wrong_lost_or_crossed_answer(tool):
    requests = os.environ.get("HUNCH_SOAK_REQUESTS", "4000")
    results = tool("soak.py", "--requests", requests)
    assert results["faults"] == []
    assert results["requests"] >= int(requests)
    assert len(results["kinds"]) == 12, results["kinds"]
    assert results["merged"] and results["pipelined"] and results["pack_builds"] > 24
    assert results["reused_rows"] and results["cliff"]["correct"] and results["overload"]["correct"]


@pytest.mark.parametrize(
    ("status", "request_id", "body", "faults"),
    [
        (200, "b", b"mine", 0),
        (200, "b", b"another's", 1),
        (500, "b", b"mine", 1),
        (200, "a", b"mine", 1),
        (529, "b", b"", 1),
    ],
)
def test_the_soak_notices_a_wrong_response(status, request_id, body, faults):
    soak, exchange = Soak(None, None, 100), Exchange("plain", b"", 200, b"mine")
    soak.check(exchange, Response(200, {"x-typesafe-request-id": "a"}, b"mine"))
    soak.check(exchange, Response(status, {"x-typesafe-request-id": request_id}, body))
    assert len(soak.faults) == faults
