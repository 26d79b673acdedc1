"""The documented command for a leaderboard run, with a tiny model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from live import NOUL, documented

UNSHARE = ["unshare", "--map-root-user", "--mount", "--net"]


def test_it_serves_offline_from_a_read_only_file_system(hunch, tiny, tmp_path):
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        assert os.environ.get("CI") != "true", "user namespaces are off, and CI skips nothing"
        pytest.skip("user namespaces are off")
    longest, over = ({"state": "7" * tokens, "questions": {"q": NOUL}} for tokens in (81_000, 100_000))
    requests = [*[over] * 4, longest]
    (tmp_path / "hunch").symlink_to(hunch)
    printed = subprocess.check_output(
        [*UNSHARE, sys.executable, Path(__file__).with_name("sealed.py")],
        input=json.dumps([documented("serving.md", "A leaderboard run")[1], requests]).encode(),
        env={"PATH": f"{tmp_path}:{os.defpath}", "MODEL": tiny("micro"), "HUNCH_DEVICE": "cpu"},
        timeout=120,
    )
    statuses, (*refusals, answered) = zip(*json.loads(printed), strict=True)
    assert statuses == (422, 422, 422, 422, 200)
    assert all("max_tokens_exceeded" in json.dumps(body) for body in refusals)
    assert answered["usage"]["input_tokens"] > 81_000 and 0 < answered["answers"]["q"]["noul"] < 1
