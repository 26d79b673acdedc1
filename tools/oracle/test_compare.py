"""The table of targets and the chart, and that the committed chart is what its receipts give."""

import importlib
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]
SVG = "{http://www.w3.org/2000/svg}"

RECEIPT = {
    "format": "hunch-bench",
    "version": 1,
    "weights": "random",
    "server": {"card": "A <card>", "precision": "w4a8", "memory": {"arena_bytes": 3 << 29}},
    "sweep": [{"rows": 96, "median_ms": 9.0}, {"rows": 288, "median_ms": 20.02, "outside_ms": 0.25}],
    "scaling": [{"state_tokens": 32743, "questions": n, "median_ms": 1984 + 16 * n} for n in (1, 16)],
    "profile": [
        {
            "rows": 4128,
            "operations": [{"name": "delta", "alone_ms": 15.0}, {"name": "attend", "alone_ms": 9.0, "flops": 15}],
        }
    ],
}
LIBRARIES = {
    "format": "hunch-libraries",
    "version": 1,
    "card": "A <card>",
    "passes": [
        {"rows": 96, "projections_ms": 9.0, "fla_ms": 2.0, "cudnn_ms": 1.0, "sum_ms": 12.0},
        {"rows": 288, "projections_ms": 16.0, "fla_ms": 3.0, "cudnn_ms": 1.0, "sum_ms": 20.0},
        {"rows": 4128, "fla_ms": 30.0, "cudnn_ms": 8.0, "flash_ms": 16.0, "attention_flops": 16},
    ],
}


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/peers")
    return importlib.import_module("compare")


@pytest.fixture
def run(compare, monkeypatch, tmp_path, capsys):
    def run(*flags, receipt=RECEIPT):
        monkeypatch.chdir(tmp_path)
        Path("receipt.json").write_text(json.dumps(receipt))
        Path("libraries.json").write_text(json.dumps(LIBRARIES))
        monkeypatch.setattr(sys, "argv", ["", "receipt.json", "libraries.json", *flags])
        compare.main()
        return capsys.readouterr().out.splitlines()

    return run


def test_each_target_stands_beside_its_own_baseline(run):
    assert {
        "| A pass, 96 rows | 9.00 ms | library sum: 12.0 ms | 0.75 | 0.80 | yes |",
        "| A pass, 288 rows | 20.0 ms | library sum: 20.0 ms | 1.001 | 1.00 | **no** |",
        "| A pass, 1,056 rows | not measured | library sum: not measured |  | 1.00 |  |",
        "| DeltaNet, 4,128 rows | 15.0 ms | FLA's scan: 30.0 ms | 0.50 | 0.60 | yes |",
        "| Attention, 4,128 rows | 9.60 ms | cuDNN: 8.00 ms | 1.20 | 1.00 | **no** |",
        "| Attention, portable, 4,128 rows | 9.60 ms | PyTorch's flash: 16.0 ms | 0.60 | 1.00 | yes |",
        "| Outside the pass, 288 rows, a new connection | 0.250 ms | limit: 0.500 ms | 0.50 | 1.00 | yes |",
        "| 16 questions on a 32k state | 2,240 ms | 1 question: 2,000 ms | 1.12 | 1.08 | **no** |",
        "| Its arena | 1.50 GiB | limit: 3.00 GiB | 0.50 | 1.00 | yes |",
        "| Launch to first answer | 9.00 s | hashing the largest shard: 8.00 s | 1.12 | 1.15 | yes |",
    } <= set(run("--portable", "receipt.json", "--launch", "9", "3", "8"))


def test_bars_are_as_long_as_their_times(run, tmp_path):
    run("--svg", "chart.svg")
    boxes = ElementTree.parse(tmp_path / "chart.svg").iter(f"{SVG}rect")
    widths = [float(box.get("width")) for box in boxes][-8:]
    shares = [width / sum(widths[1:4]) for width in widths]
    assert shares == pytest.approx([9 / 12, 9 / 12, 2 / 12, 1 / 12, 1.001, 0.8, 0.15, 0.05], abs=1e-3)


def test_files_that_do_not_belong_together_are_refused(run):
    for receipt, message in [
        (RECEIPT | {"server": {"card": "Another"}}, "is from Another, but the libraries ran on A <card>"),
        (LIBRARIES, "not in the format hunch-bench"),
        (RECEIPT | {"server": {}}, "lacks the field 'card'"),
        (RECEIPT | {"sweep": []}, "no sum for any size"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run("--svg", "chart.svg", receipt=receipt)


def test_the_committed_chart_is_what_its_receipts_give(compare):
    chart = ROOT / "docs/performance.svg"
    assert chart.exists() == (chart.name in (ROOT / "docs/performance.md").read_text())
    if chart.exists():
        sources = [ROOT / "results" / source.text for source in ElementTree.parse(chart).iter(f"{SVG}source")]
        assert chart.read_text(encoding="utf-8") == compare.chart(*sources)
