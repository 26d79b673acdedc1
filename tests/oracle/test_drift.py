"""How far `hunch compare` finds two runs' answers apart: on figures worked by hand, and on a tiny model's receipts."""

import math
import subprocess

import numpy as np
import pytest
from receipts import report, row, tempered, write


def drift(hunch, folder, a, b):
    """`a` and `b` hold each row's logits."""
    for name, logits in (("a.json", a), ("b.json", b)):
        write(folder / name, [row(index, tempered(np.exp(each), 1)) for index, each in enumerate(logits)])
    return report(hunch, "compare", folder / "a.json", folder / "b.json")["pooled"]["drift"]


def test_logits_are_recovered_and_a_shift_is_no_error(hunch, tmp_path):
    found = drift(hunch, tmp_path, [[1, -1], [0, 0, 3]], [[-1, 1], [7, 7, 10]])
    assert found["logits"] == pytest.approx(
        {"rows": 2, "spread": math.sqrt((2 + 6) / 5), "rms": math.sqrt(8 / 5), "largest": 2}
    )
    assert [found["probability_largest"], found["probability_mean"]] == pytest.approx([math.tanh(1), math.tanh(1) / 2])


def test_a_probability_of_zero_leaves_its_row_out_of_the_logits(hunch, tmp_path):
    found = drift(hunch, tmp_path, [[0, 0], [1, -1]], [[0, -math.inf], [1, -1]])
    assert (found["probability_largest"], found["logits"]["rows"], found["logits"]["rms"]) == (0.5, 1, 0)
    assert drift(hunch, tmp_path, [[0, -math.inf]], [[0, 0]])["logits"] is None


def test_coarser_activations_give_more_error(hunch, tiny, tmp_path):
    bench = [hunch, "bench", "--synthetic", "--limit", "6", "--sweep", "none", "--model", tiny("d3-ultra-nvfp4")]
    receipts = []
    for precision in ("exact", "w4a8", "w4a4"):
        subprocess.run([*bench, "--precision", precision, "--results", tmp_path / precision], check=True)
        receipts.append(next((tmp_path / precision).iterdir()))
    same, w4a8, w4a4 = (report(hunch, "compare", receipts[0], each)["pooled"]["drift"]["logits"] for each in receipts)
    assert 0 == same["rms"] < w4a8["rms"] < w4a4["rms"] < w4a4["spread"]
