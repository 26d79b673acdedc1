"""The table of ratios, the chart and the count of bytes, and that the committed chart is what its receipts give."""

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
    "server": {"card": "A <card>", "precision": "w4a8"},
    "sweep": [{"rows": 96, "median_ms": 9.0}, {"rows": 288, "median_ms": 20.02}],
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
    monkeypatch.syspath_prepend(ROOT / "tools/scripts")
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


def test_each_figure_stands_beside_its_own_baseline(run):
    assert run("--portable", "receipt.json")[2:] == [
        "| A pass, 96 rows | 9.00 | library sum: 12.0 | 0.75 |",
        "| A pass, 288 rows | 20.0 | library sum: 20.0 | 1.00 |",
        "| DeltaNet, 4,128 rows | 15.0 | FLA's scan: 30.0 | 0.50 |",
        "| Attention, 4,128 rows | 9.60 | cuDNN: 8.00 | 1.20 |",
        "| DeltaNet, portable, 4,128 rows | 15.0 | FLA's scan: 30.0 | 0.50 |",
        "| Attention, portable, 4,128 rows | 9.60 | PyTorch's flash: 16.0 | 0.60 |",
        "",
        "The geometric mean of the 2 passes' ratios is 0.87.",
    ]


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


def test_counters_are_summed_by_pass_and_by_kernel(compare):
    count_bytes = importlib.import_module("count_bytes")
    log = ["==PROF== Connected to process 7", '"ID","Kernel Name","Metric Name","Metric Value"']
    for kernel in ["sm121_gemm_w4a4_128", "sm121_gemm_w4a4_256", "readout", "rms_norm", "readout"]:
        log += [f'"0","{kernel}","{counter}","1,000,000"' for counter in count_bytes.COUNTERS]
    first, second = map(count_bytes.in_megabytes, count_bytes.passes_in(log))
    assert first["sm121_gemm_w4a4"] == {"dram_read_mb": 2, "dram_written_mb": 2, "stored_mb": 64}
    assert first["all"]["dram_read_mb"] == 3
    assert list(second) == ["all", "rms_norm", "readout"]
