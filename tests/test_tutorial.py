"""Runs the commands of docs/tutorial.md as they stand, and holds its table to what they measure."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
# The browser has no name to resolve, so the report must hold all that it shows.
OPENER = """#!/bin/sh
exec "$CHROMIUM" --headless --no-sandbox --disable-gpu --host-resolver-rules='MAP * ~NOTFOUND' \\
    --user-data-dir="$PWD/browser" --dump-dom "file://$PWD/$1" >opened.html
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    items = Path(os.environ.get("HUNCH_REFERENCE_DATA", ROOT.parent / "shared/data"), "jevbench/original.jsonl")
    if not items.exists():
        assert os.environ.get("CI") != "true", f"{items} is missing"
        pytest.skip("HUNCH_REFERENCE_DATA does not hold JevBench's original items")
    folder, programs = tmp_path_factory.mktemp("tutorial"), tmp_path_factory.mktemp("bin")
    shutil.copy(items, folder)
    (programs / "hunch").symlink_to(Path(os.environ["HUNCH_BIN"]).resolve())
    (programs / "xdg-open").write_text(OPENER)
    (programs / "xdg-open").chmod(0o755)
    env = {name: value for name, value in os.environ.items() if not name.startswith("HUNCH_")}
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL))
    with (folder / "printed").open("w") as printed:
        env["PATH"] = f"{programs}:{env['PATH']}"
        subprocess.run(["sh", "-eu", "-c", script], cwd=folder, env=env, stdout=printed, check=True, timeout=900)
    return folder


def test_the_report_opens_with_its_plots(folder):
    page = (folder / "opened.html").read_text(encoding="utf-8")
    assert page.count("<svg") >= 2 and "smol-nvfp4" in page


def test_the_gate_fails_as_the_text_says(folder):
    assert (folder / "printed").read_text(encoding="utf-8").endswith("exit status 3\n")


# Rounding to 8 or 4 bits magnifies the last bit in which two CPUs differ, so those rows hold only as a sample does.
@pytest.mark.parametrize(("precision", "share", "rows"), [("exact", 0.01, 1), ("w4a8", 0.25, 8), ("w4a4", 0.25, 8)])
def test_the_table_is_what_the_runs_measure(folder, precision, share, rows):
    command = [os.environ["HUNCH_BIN"], "compare", "--json", folder / "bf16.json", folder / f"{precision}.json"]
    pooled = json.loads(subprocess.check_output(command))["pooled"]
    kl, *counts = re.search(rf"^\| `{precision}` \| (.*)", TUTORIAL, re.MULTILINE)[1].split(" | ")[:4]
    measured = [pooled["changed"], pooled["accuracy"]["right_to_wrong"], pooled["accuracy"]["wrong_to_right"]]
    assert pooled["kl"]["mean"] == pytest.approx(float(kl), rel=share)
    assert measured == pytest.approx([int(count) for count in counts], abs=rows)
