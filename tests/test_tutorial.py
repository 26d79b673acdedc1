"""Runs the commands of docs/tutorial as they stand, and holds what its text says of them."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).resolve().parent.parent / "docs/tutorial"
TEXT = (TUTORIAL / "README.md").read_text(encoding="utf-8")
SCRIPT = "".join(re.findall(r"^```sh\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL))
# The browser has no name to resolve, so the report must hold all that it shows.
OPENER = """#!/bin/sh
exec "$CHROMIUM" --headless --no-sandbox --disable-gpu --host-resolver-rules='MAP * ~NOTFOUND' \\
    --user-data-dir="$PWD/browser" --dump-dom "file://$PWD/$1" >opened.html
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(TUTORIAL, tmp_path_factory.mktemp("tutorial") / "copy")
    programs = tmp_path_factory.mktemp("bin")
    (programs / "hunch").symlink_to(Path(os.environ["HUNCH_BIN"]).resolve())
    (programs / "xdg-open").write_text(OPENER)
    (programs / "xdg-open").chmod(0o755)
    env = {name: value for name, value in os.environ.items() if not name.startswith("HUNCH_")}
    env["PATH"] = f"{programs}:{env['PATH']}"
    with (folder / "printed").open("w") as printed:
        subprocess.run(["sh", "-eu", "-c", SCRIPT], cwd=folder, env=env, stdout=printed, check=True, timeout=900)
    return folder


@pytest.fixture(scope="module")
def comparisons(folder):
    """What the tutorial's own rule finds, for each candidate."""
    flags = shlex.split(re.search(r"hunch (compare .*?) \|\|", SCRIPT.replace("\\\n", ""))[1])
    done = subprocess.run([Path(os.environ["HUNCH_BIN"]).resolve(), *flags, "--json"], cwd=folder, capture_output=True)
    return json.loads(done.stdout)["comparisons"]


def test_the_export_becomes_a_file_to_review(folder):
    with (folder / "triaged.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert list(rows) == [f"00{number}" for number in range(731, 739)]
    own = [rows["00732"][column] for column in ["Opened", "Customer", "Message"]]
    assert own == ["2026-10-05 14:52", "Kwame Boateng", "Still no sign of the chairs.\nThey were due on Monday!"]
    blank = rows.pop("00734")
    assert "blank" in blank["error"] and (blank["Customer"], blank["needs_review"]) == ("Omar Haddad", "no answer")
    for row in rows.values():
        assert row["queue"] in {"billing", "shipping", "technical"}
        assert row["needs_review"] == ("queue" if float(row["queue.probability"]) < 0.7 else "")


def test_the_exit_statuses_are_those_of_the_text(folder):
    statuses = re.findall(r"^(\w+): exit status (\d+)$", (folder / "printed").read_text(encoding="utf-8"), re.MULTILINE)
    assert statuses == [("ask", "1"), ("compare", "3")]


def verdicts(comparison):
    return {check["name"]: check["verdict"] for check in comparison["checks"]}


def test_the_rule_passes_the_softer_model(comparisons):
    found = verdicts(comparisons[0])
    # How busy the machine was is not ours to hold, only that the verdict follows from the times.
    pooled = comparisons[0]["pooled"]
    assert found.pop("max-p95-ratio") == ("pass" if pooled["b"]["p95_ms"] <= 1.5 * pooled["a"]["p95_ms"] else "fail")
    assert list(found.values()) == ["pass"] * 6
    assert pooled["b"]["quality"]["brier"] < pooled["a"]["quality"]["brier"]


def test_the_rule_fails_the_quantized_model_on_its_answers(comparisons):
    assert comparisons[1]["b"]["server"]["precision"] == "w4a4"
    # Rounding to 4 bits magnifies the last bit in which two CPUs differ, so which answers change is as in a sample.
    # Three deviations of a share of 0.3 in 186 are 0.1.
    pooled = comparisons[1]["pooled"]
    assert pooled["changed"] / pooled["rows"] == pytest.approx(0.3, abs=0.1)
    assert "fail" in [verdicts(comparisons[1])[name] for name in ["max-drop", "max-changed"]]


def test_the_report_opens_with_its_verdict_and_has_each_candidates_plots(folder):
    page = (folder / "opened.html").read_text(encoding="utf-8")
    assert re.search(r'<body>\s*<p class="verdict \w+">Against smollm2-135m-instruct.*smol-nvfp4 fails?\.</p>', page)
    assert page.count("<svg") == 4
