"""An operator's whole rule on one command line: each limit stops its own fault, and nothing else."""

import pytest
from receipts import report, row, run, write

RULE = [
    *["--max-drop", "pool=0.02", "--max-loss", "small=0.02", "--max-changed", "legal=4", "--max-brier-rise", 0.02],
    *["--max-recall-drop", 0.5, "--max-p95-ratio", 1.5, "--max-memory", "2GiB"],
    *["--max-shape-ratio", 1.5, "--max-probe-rise", 0.1],
]
SIZES = {"large": 400, "small": 62, "legal": 30}
WRONG_IN_INCUMBENT = {"small-0", *(f"legal-{at}" for at in range(5)), *(f"large-{at}" for at in range(20, 60))}
RARE = {f"large-{at}" for at in range(6)}


def rows(wrong=WRONG_IN_INCUMBENT, sureness=0.9, latency_ms=10.0):
    found = []
    for name, size in SIZES.items():
        for key in (f"{name}-{at}" for at in range(size)):
            label = int(key in RARE)
            says_first = (label == 0) != (key in wrong)
            probabilities = [sureness, 1 - sureness] if says_first else [1 - sureness, sureness]
            found.append(row(key, probabilities, label, set=name, options=["usual", "rare"], latency_ms=latency_ms))
    return found


def shapes(**fields):
    shape = {"state_tokens": 3000, "questions": 16, "outcome": "answered", "warm_ms": 20.0, "peak_mib": 2048}
    return [shape | {"state_tokens": 128, "peak_mib": 1000}, shape | fields]


def probes(flips=2, length="refuses"):
    depths = [{"percent": 50, "tried": 10, "unanswered": 0, "flips": flips}]
    return {"rotated": {"skipped": "no choice"}, "depth": {"depths": depths}, "length": {"verdict": length}}


@pytest.fixture
def receipt(tmp_path):
    def receipt(name, own=None, **fields):
        usual = {"server": {"model": name}, "shapes": shapes(), "probes": probes()}
        return write(tmp_path / f"{name}.json", rows() if own is None else own, **usual | fields)

    return receipt


def unpassed(found):
    return [(check["name"], check["set"], check["verdict"]) for check in found["checks"] if not check["passed"]]


# One flip each way in the small set, and forty gains in the large one.
AHEAD = {"small-1", *(f"legal-{at}" for at in range(5))}


def test_a_candidate_that_is_ahead_passes_though_a_small_set_has_a_flip_each_way(hunch, receipt):
    paths = [
        receipt("old"),
        receipt("new", rows(AHEAD, latency_ms=15.0), shapes=shapes(warm_ms=30.0), probes=probes(3)),
    ]
    assert run(hunch, "compare", *paths, *RULE).stdout.startswith("PASS: new keeps every limit against old; it is 8.1")
    assert ("max-drop", "small", "fail") in unpassed(report(hunch, "compare", *paths, "--max-drop", 0.02, status=3))
    loose = ["--max-drop", 0.02, "--max-drop", "small=0.2", "--max-drop", "legal=0.2"]
    assert report(hunch, "compare", *paths, *loose)["passed"]


@pytest.mark.parametrize(
    ("own", "fields", "check", "scope"),
    [
        (rows(WRONG_IN_INCUMBENT | {f"large-{at}" for at in range(60, 66)}), {}, "max-drop", None),
        (rows(AHEAD | {"small-2", "small-3"}), {}, "max-loss", "small"),
        (rows({"small-0"}), {}, "max-changed", "legal"),
        (rows(sureness=0.51), {}, "max-brier-rise", None),
        (rows(AHEAD | RARE), {}, "max-recall-drop", None),
        (rows(latency_ms=15.1), {}, "max-p95-ratio", None),
        (None, {"shapes": shapes(peak_mib=2049)}, "max-memory", None),
        (None, {"shapes": shapes(warm_ms=30.1)}, "max-shape-ratio", None),
        (None, {"probes": probes(4)}, "max-probe-rise", None),
        (None, {"probes": probes(length="truncates")}, "max-probe-rise", None),
    ],
)
def test_each_fault_fails_its_own_limit(hunch, receipt, own, fields, check, scope):
    paths = [receipt("old"), receipt("new", own, **fields)]
    assert unpassed(report(hunch, "compare", *paths, *RULE, status=3)) == [(check, scope, "fail")]


@pytest.mark.parametrize(
    ("fields", "flags", "status"),
    [
        ({"shapes": None}, ["--max-memory", "9GiB"], 4),
        ({"shapes": shapes(outcome="refused", peak_mib=None)}, ["--max-memory", "9GiB"], 4),
        ({"shapes": shapes(outcome="truncated")}, ["--max-shape-ratio", 9], 3),
        ({"shapes": shapes()[:1]}, ["--max-shape-ratio", 9], 4),
        ({"probes": None}, ["--max-probe-rise", 0.9], 4),
        ({"concurrency": 8}, ["--max-p95-ratio", 9], 4),
        ({}, ["--max-loss", "smal=0.5"], 1),
    ],
)
def test_what_was_not_measured_does_not_pass(hunch, receipt, fields, flags, status):
    run(hunch, "compare", receipt("old"), receipt("new", **fields), *flags, status=status)


def test_receipts_of_shapes_alone_compare(hunch, receipt):
    paths = [receipt("old", []), receipt("new", [], shapes=shapes(warm_ms=50.0))]
    assert "3000x16: 50.0 ms against 20.0" in run(hunch, "compare", *paths, "--max-shape-ratio", 2, status=3).stdout


def test_several_candidates_make_one_table_and_the_worst_verdict_is_the_status(hunch, receipt, tmp_path):
    paths = [receipt("old"), receipt("ahead", rows(AHEAD)), receipt("flat", rows(sureness=0.51))]
    lines = run(hunch, "compare", *paths, *RULE, "--html", tmp_path / "page", status=3).stdout.splitlines()
    assert lines[0] == "Against old, ahead passes; flat fails."
    table = [line.split()[:3] for line in lines[4:7]]
    assert table == [["old", "incumbent", "90.7%"], ["ahead", "PASS", "98.8%"], ["flat", "FAIL", "90.7%"]]
    page = (tmp_path / "page").read_text()
    assert page.split("<body>\n")[1].startswith(f'<p class="verdict plain">{lines[0]}')
    assert all(f">{cell}<" in page for cell in ["usual (0.90)", "rare (0.90)", "right to wrong"])

    found = report(hunch, "compare", *paths[:2], paths[0], "--max-flips", 1)
    assert (found["verdict"], [each["b"]["name"] for each in found["comparisons"]]) == (
        "pass",
        ["ahead", "old (run 3)"],
    )
