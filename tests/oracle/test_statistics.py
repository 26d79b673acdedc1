"""The figures of `hunch compare` and `hunch calibrate` against SciPy's, on seeded receipts."""

from collections import defaultdict

import numpy as np
import pytest
from receipts import report, row, tempered, two_runs, write
from scipy import optimize, special, stats


def unit(each):
    """Sorts as hunch's do: groups, then requests."""
    return (0, each["group"]) if each["group"] else (1, each["id"])


def is_right(each):
    return each["answer"] is not None and each["answer"]["predicted"] == each["expected"]


def interval(pairs, unit):
    """SciPy's, and how far another seed's may lie from it."""
    tallies = defaultdict(lambda: np.zeros(2))
    for a, b in pairs:
        tallies[unit(a)] += (is_right(b) - is_right(a), 1)
    found = stats.bootstrap(
        tuple(np.transpose(list(tallies.values()))),
        lambda gains, rows, axis: gains.sum(axis) / rows.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=10_000,
        rng=0,
    )
    # A normal's 2.5% point from 10,000 draws errs by 0.027 deviations, and two differ by 0.038. This is four of those.
    return list(found.confidence_interval), 0.15 * found.standard_error


def test_a_comparison_is_scipys_pooled_and_per_set(hunch, tmp_path):
    runs = two_runs(1, 400)
    found = report(hunch, "compare", write(tmp_path / "a", runs[0]), write(tmp_path / "b", runs[1][::-1]))
    assert [figures["set"] for figures in found["sets"]] == ["grouped", "single"]
    for figures in [found["pooled"], *found["sets"]]:
        pairs = [(a, b) for a, b in zip(*runs, strict=True) if figures["set"] in (None, a["set"])]
        labelled = [(a, b) for a, b in pairs if a["expected"] is not None]
        gains = [is_right(b) - is_right(a) for a, b in labelled]
        accuracy, (expected, slack) = figures["accuracy"], interval(labelled, unit)
        assert (accuracy["right_to_wrong"], accuracy["wrong_to_right"]) == (gains.count(-1), gains.count(1))
        assert accuracy["difference"] == pytest.approx(np.mean(gains), rel=1e-12)
        assert accuracy["mcnemar_p"] == pytest.approx(stats.binomtest(gains.count(1), np.count_nonzero(gains)).pvalue)
        assert accuracy["interval"] == pytest.approx(expected, abs=slack)
        if figures["set"] == "grouped":
            assert accuracy["interval"] != pytest.approx(interval(labelled, lambda a: a["id"])[0], abs=slack)

        answers = [(a["answer"], b["answer"]) for a, b in pairs]
        kl = [stats.entropy(a["probabilities"], b["probabilities"]) for a, b in answers if a and b]
        assert figures["kl"] == pytest.approx(
            {"rows": len(kl), "mean": np.mean(kl), "largest": max(kl), "rows_with_zero": 0}, rel=1e-12
        )
        assert figures["changed"] == sum((a and a["predicted"]) != (b and b["predicted"]) for a, b in answers)
        for side, rows in zip("ab", zip(*pairs, strict=True), strict=True):
            latencies = list({each["id"]: each["latency_ms"] for each in rows}.values())
            assert [figures[side]["p50_ms"], figures[side]["p95_ms"]] == pytest.approx(
                np.percentile(latencies, [50, 95])
            )
            assert figures[side]["unanswered"] == sum(each["answer"] is None for each in rows) > 0


@pytest.mark.parametrize(("lost", "won"), [(0, 1), (7, 7), (8, 7), (40, 0), (600, 700), (30, 1000)])
def test_mcnemar_is_the_binomial_test_even_where_its_terms_underflow(hunch, tmp_path, lost, won):
    right, wrong = [0.9, 0.1], [0.1, 0.9]
    sides = {"a": [right] * lost + [wrong] * won, "b": [wrong] * lost + [right] * won}
    paths = [
        write(tmp_path / name, [row(*each, group="g") for each in enumerate(side)]) for name, side in sides.items()
    ]
    found = report(hunch, "compare", *paths)["pooled"]["accuracy"]["mcnemar_p"]
    assert found == pytest.approx(stats.binomtest(lost, lost + won).pvalue, rel=1e-10, abs=0)


def test_kl_rescales_as_scipy_does_and_counts_a_zero_as_documented(hunch, tmp_path):
    a, b = [[0.5, 0.4995, 0.0], [0.7, 0.2, 0.1]], [[0.2, 0.7, 0.1005], [0.7, 0.3, 0.0]]
    paths = [write(tmp_path / name, [row(*each) for each in enumerate(side)]) for name, side in [("a", a), ("b", b)]]
    found = report(hunch, "compare", *paths)
    expected = np.mean(stats.entropy(a, np.maximum(b, 1e-16), axis=1))
    assert found["pooled"]["kl"]["mean"] == pytest.approx(expected, rel=1e-12)
    assert found["pooled"]["kl"]["rows_with_zero"] == 1
    assert any("1e-16" in note for note in found["notes"])


def losses(rows, factor):
    logits = np.log([each["answer"]["probabilities"] for each in rows]) / factor
    return -special.log_softmax(logits, axis=1)[np.arange(len(rows)), [each["expected"] for each in rows]]


def best_factor(rows):
    search = {"bounds": (0.05, 20), "method": "bounded", "options": {"xatol": 1e-8}}
    return optimize.minimize_scalar(lambda factor: losses(rows, factor).mean(), **search).x


def scores(rows, factors):
    pairs = list(zip(rows, factors, strict=True))
    confidences = np.array([tempered(each["answer"]["probabilities"], factor).max() for each, factor in pairs])
    surplus = np.array([is_right(each) for each in rows]) - confidences
    bins = stats.binned_statistic(confidences, surplus, "sum", bins=10, range=(0, 1)).statistic
    return {"nll": np.mean([losses([each], factor) for each, factor in pairs]), "ece": np.abs(bins).sum() / len(rows)}


def test_temperatures_and_their_held_out_figures_are_scipys(hunch, tmp_path):
    everything = two_runs(3, 600)[0]
    had = {"noul": 2.0, "choice": 0.5, "score": 1.25}
    found = report(hunch, "calibrate", write(tmp_path / "a", everything, server={"temperatures": had}))
    for fit in found["types"]:
        rows = [each for each in everything if each["type"] == fit["type"] and each["answer"]]
        rows = [each for each in rows if each["expected"] is not None]
        fold = {name: index % 10 for index, name in enumerate(sorted(set(map(unit, rows))))}
        factors = [best_factor([each for each in rows if fold[unit(each)] != held]) for held in range(10)]
        assert (fit["outcome"], fit["rows"], fit["units"]) == ("fitted", len(rows), len(fold))
        # A search on values alone finds a minimum to about the root of a double's precision.
        assert fit["factor"] == pytest.approx(best_factor(rows), rel=1e-6)
        assert fit["before"] == pytest.approx(scores(rows, [1] * len(rows)), rel=1e-12)
        assert fit["after"] == pytest.approx(scores(rows, [factors[fold[unit(each)]] for each in rows]), abs=1e-6)
        assert fit["temperature"] == float(f"{had[fit['type']] * fit['factor']:.4g}")
    assert found["temperature"] == ",".join(f"{fit['type']}={fit['temperature']:g}" for fit in found["types"])
