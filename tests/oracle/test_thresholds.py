"""`hunch compare` as a gate: what it pairs, what it refuses, its exit status and its page."""

from html.parser import HTMLParser
from operator import itemgetter

import pytest
from receipts import report, row, run, two_runs, write

RIGHT, WRONG = [0.9, 0.1], [0.2, 0.8]


def rows(count, wrong=0, prefix="r", **fields):
    return [row(f"{prefix}{index}", WRONG if index < wrong else RIGHT, **fields) for index in range(count)]


def failures(found):
    return [(check["name"], check["set"]) for check in found["checks"] if check["verdict"] == "fail"]


@pytest.fixture
def compare(hunch, tmp_path):
    """Gives the command for two lists of rows. Keywords are fields of B's receipt."""
    return lambda a, b, **fields: [hunch, "compare", write(tmp_path / "a", a), write(tmp_path / "b", b, **fields)]


def test_only_the_seed_moves_the_interval_and_order_moves_nothing(compare):
    a, b = two_runs(4, 100)
    found = report(*compare(a, b))
    assert report(*compare(sorted(a, key=itemgetter("id")), sorted(b, key=itemgetter("id"), reverse=True))) == found
    assert report(*compare(a, b), "--seed", 1)["pooled"]["accuracy"] != found["pooled"]["accuracy"]
    assert found["passed"] is None


def test_a_drop_is_judged_on_the_lower_bound_and_flips_one_way(compare):
    command = compare(rows(200), rows(200, wrong=2))
    found = report(*command, "--max-drop", 0.02, "--max-flips", 2, status=3)
    assert (found["pooled"]["accuracy"]["difference"], failures(found)) == (-0.01, [("max-drop", None)])
    assert report(*command, "--max-drop", -found["pooled"]["accuracy"]["interval"][0])["passed"]
    assert run(*command, "--max-flips", 1, status=3).stdout.endswith("FAIL: 1 of 1 checks failed\n")
    assert "PASS" in run(*compare(rows(200, wrong=9), rows(200)), "--max-drop", 0.02, "--max-flips", 0).stdout
    assert "0.02" in run(*command, "--max-drop", 2, status=2).stderr


def test_a_large_set_does_not_hide_a_small_one(compare):
    large, small = rows(500, set="large"), {"prefix": "s", "set": "small"}
    found = report(*compare(large + rows(10, **small), large + rows(10, 3, **small)), "--max-drop", 0.02, status=3)
    assert failures(found) == [("max-drop", "small")]
    assert [note for note in found["notes"] if "set small" in note and "too few" in note] == found["notes"]


def test_a_small_sample_is_called_small_and_one_group_cannot_pass(compare):
    assert "too few to vouch" in run(*compare(rows(100), rows(100)), "--max-drop", 0.02, status=4).stdout
    assert "no width" in run(*compare(rows(100), rows(100))).stdout
    assert "no interval" in run(*compare(*[rows(50, group="g")] * 2), "--max-drop", 0.5, status=3).stdout


@pytest.mark.parametrize(
    ("count", "limit", "status"),
    [(2, 0.02, 4), (182, 0.02, 4), (183, 0.02, 0), (29, 0.9, 4), (30, 0.9, 0), (500, 0, 4)],
)
def test_a_pass_needs_enough_rows_for_its_limit(compare, count, limit, status):
    found = report(*compare(rows(count), rows(count)), "--max-drop", limit, status=status)
    assert (found["verdict"], found["passed"]) == (("inconclusive", False) if status else ("pass", True))


def test_rows_that_a_refused_are_no_evidence(compare, tmp_path):
    refused = [row(f"x{index}", None) for index in range(300)]
    for flag in (["--max-drop", 0.02], ["--max-flips", 0], ["--max-changed", 0]):
        printed = run(*compare(refused, refused), *flag, "--html", tmp_path / "page", status=4).stdout
        assert printed.endswith("INCONCLUSIVE: 1 of 1 checks lack the evidence to pass\n")
        assert "INCONCLUSIVE" in (tmp_path / "page").read_text()
    run(*compare(refused, rows(300, prefix="x")), "--max-drop", 0.02, status=4)
    assert "the incumbent answered 5 " in run(*compare(*[refused + rows(5)] * 2), "--max-drop", 0.02, status=4).stdout


def test_a_small_set_makes_it_inconclusive_and_a_failure_outranks_that(compare):
    both = rows(500, set="large") + rows(10, prefix="s", set="small")
    found = report(*compare(both, both), "--max-drop", 0.02, status=4)
    assert [check["set"] for check in found["checks"] if not check["passed"]] == ["small"]
    assert report(*compare(rows(2, 1), rows(2)), "--max-drop", 0.02, "--max-changed", 0, status=3)["verdict"] == "fail"


def test_changed_answers_count_in_both_directions_and_need_no_labels(compare):
    for expected in (0, None):
        a = [row(index, each, expected) for index, each in enumerate([RIGHT, WRONG, None, RIGHT])]
        b = [row(index, each, expected) for index, each in enumerate([WRONG, RIGHT, RIGHT, RIGHT])]
        assert failures(report(*compare(a, b), "--max-changed", 2, status=3)) == [("max-changed", None)]
        assert report(*compare(a, b), "--max-changed", 3)["verdict"] == "pass"


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize(("was", "now"), [("[0.2, 0.8]", "[0.1, 0.9]"), ('"right": 2', '"right": 3')])
def test_an_edited_receipt_is_refused(compare, side, was, now):
    command = compare(rows(3, wrong=1), rows(3, wrong=1))
    command[side].write_text(command[side].read_text().replace(was, now, 1))
    assert f"{command[side]} is damaged or was edited" in run(*command, status=1).stderr


def test_the_servers_masks_are_compared(hunch, tmp_path):
    paths = [write(tmp_path / mask, rows(2), server={"attention_mode": mask}) for mask in ("causal", "bidirectional")]
    assert "The servers' masks differ" in run(hunch, "compare", *paths).stdout


def test_a_refusal_is_wrong(compare):
    found = report(*compare(rows(5), [row("r0", None), *rows(5)[1:]]), "--max-flips", 0, status=3)
    assert (found["pooled"]["accuracy"]["difference"], found["pooled"]["kl"]["rows"]) == (-0.2, 4)
    indices = {"id": "r0", "question": "decision", "set": "rows", "expected": 0, "a": 0, "b": None}
    unnamed = dict.fromkeys(["expected_name", "a_name", "b_name"])
    assert found["changes"] == [indices | unnamed | {"a_probability": 0.9, "b_probability": None}]


@pytest.mark.parametrize(
    ("a", "b", "missing", "note"),
    [(9, 7, 0, "only m (a) has"), (7, 9, 0, "only m (b) has"), (7, 7, 2, "m (b) stopped after 7 of its 9")],
)
def test_missing_rows_fail_a_threshold_unless_allowed(compare, a, b, missing, note):
    command = compare(rows(a), rows(b), missing=missing)
    assert note in run(*command).stdout
    found = report(*command, "--max-flips", 0, status=3)
    assert failures(found) == [("complete", None)]
    assert (len(found["a"]["unpaired"]), len(found["b"]["unpaired"])) == (a - 7, b - 7)
    assert note in run(*command, "--max-flips", 0, "--allow-incomplete").stdout


@pytest.mark.parametrize(
    ("b", "message"),
    [
        ([row("x", RIGHT, 1)], '"x" has another label'),
        ([row("x", RIGHT, None)], "another label"),
        ([row("x", RIGHT, digest="1" * 16)], "another state, question or options"),
        ([row("x", RIGHT, type="noul")], "another type"),
        ([row("x", [0.8, 0.1, 0.1])], "another number of options"),
        ([row("x", RIGHT, group="h")], "another group"),
        ([row("x", RIGHT, question="other")], "no row with the same id"),
        ([row("x", RIGHT)] * 2, "twice"),
        ([row("x", [0.0, 0.0])], "sum to 0"),
        ([], "no rows"),
    ],
)
def test_rows_that_are_not_the_same_are_an_error(compare, b, message):
    assert message in run(*compare([row("x", RIGHT, group="g")], b), status=1).stderr


def test_unlabelled_rows_give_kl_and_changes_but_pass_no_threshold(compare):
    command = compare(rows(4), rows(4, wrong=1, expected=None), weights="random", server={"synthetic": True})
    pooled = report(*command)["pooled"]
    assert (pooled["accuracy"], pooled["changed"], pooled["kl"]["mean"] > 0) == (None, 1, True)
    assert "need labels" in run(*command, "--max-flips", 9, status=1).stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(compare, tmp_path):
    def page(name):
        fields = {"prefix": name, "question": name, "set": name, "options": [name, f"{name}!"]}
        a, b = (rows(3) + rows(3, wrong, **fields) for wrong in (0, 1))
        command = compare(a, b, server={"model": name, "card": name}, notes=[name])
        return run(*command, "--max-flips", 0, "--html", tmp_path / "page", status=3).stdout, Page(tmp_path / "page")

    name = "</td><script>x</script><img src='x' onerror=\"x\">&amp;<!--"
    (_, plain), (_, marked_up) = page("plain"), page(name)
    assert (marked_up.tags, marked_up.attributes) == (plain.tags, plain.attributes)
    assert {name, f"{name}0", f"set {name}", f"{name}! (0.80)", f"{name}: {name}"} <= set(marked_up.texts)
    assert plain.tags.count("svg") == 2 and "circle" in plain.tags
    assert "script" not in plain.tags and not plain.attributes & {"src", "href"}
    assert not any("url(" in text or "@import" in text for text in plain.texts)
    printed = page("x\x1b[2J\nPASS")[0]
    assert "\x1b" not in printed and "\nPASS" not in printed


def test_the_page_replaces_only_an_earlier_page(compare, tmp_path):
    command = compare(rows(2), rows(2))
    (tmp_path / "rows.csv").write_text("id,text\n")
    (tmp_path / "mine.html").write_text("<!doctype html><p>Mine")
    for path in (command[-1], write(tmp_path / "third", rows(2)), tmp_path / "rows.csv", tmp_path / "mine.html"):
        before = path.read_bytes()
        assert "is no report of `hunch compare`" in run(*command, "--html", path, status=1).stderr
        assert path.read_bytes() == before
    run(*command, "--html", tmp_path / "page")
    run(*command, "--html", tmp_path / "page", "--max-flips", 0)
    assert "PASS" in (tmp_path / "page").read_text()
    assert run(*command, "--html", "/dev/stdout").stdout.startswith("<!doctype html>")
