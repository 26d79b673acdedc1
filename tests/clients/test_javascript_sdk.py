"""TypeSafe's JavaScript SDK, whose tests are in sdk.test.js."""

import json
import os
import re
import subprocess
from pathlib import Path

from live import example


def node(*arguments, **env):
    here, env = Path(__file__).parent, {**os.environ, **env}
    done = subprocess.run(["node", *arguments], cwd=here, env=env, stdout=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_documented_example_runs(server):
    assert 0 < float(node("--input-type=module", "--eval", example("JavaScript", server))) < 1


def test_the_sdks_suite_passes(server, guarded, narrow, handbook):
    servers = {"plain": server.url, "guarded": guarded.url, "narrow": narrow.url, "handbook": handbook}
    printed = node("--test-reporter=tap", "sdk.test.js", SERVERS=json.dumps(servers))
    assert re.search(r"^# pass [1-9]", printed, re.MULTILINE), printed
