"""Sets receipts of `hunch bench` beside the result of libraries.py: prints the ratios, and draws the chart.

Every file should come from one run on one card. What either side did not measure is left out.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chart import Bars, draw, figure

Json = dict[str, Any]


@dataclass
class Comparison:
    what: str
    ours_ms: float
    baseline_name: str
    baseline_ms: float

    @property
    def ratio(self) -> float:
        return self.ours_ms / self.baseline_ms

    def line(self) -> str:
        baseline = f"{self.baseline_name}: {figure(self.baseline_ms)}"
        return f"| {self.what} | {figure(self.ours_ms)} | {baseline} | {self.ratio:.2f} |"


def read(path: Path, format_name: str) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: cannot read {path}: {error}") from None
    if not isinstance(content, dict) or (content.get("format"), content.get("version")) != (format_name, 1):
        raise SystemExit(f"error: {path} is not in the format {format_name}, version 1.")
    return content


def find(holder: Json, name: str, /, **fields: object) -> Json:
    """The element of the list `name` that has those fields, or an empty one."""
    return next((each for each in holder.get(name, []) if fields.items() <= each.items()), {})


def passes(receipt: Json, libraries: Json) -> Iterator[Comparison]:
    for point in receipt["sweep"]:
        theirs = find(libraries, "passes", rows=point["rows"])
        if "sum_ms" in theirs:
            yield Comparison(f"A pass, {point['rows']:,} rows", point["median_ms"], "library sum", theirs["sum_ms"])


def mixers(receipt: Json, libraries: Json, is_portable: bool) -> Iterator[Comparison]:
    form = ", portable" if is_portable else ""
    field, name = ("flash_ms", "PyTorch's flash") if is_portable else ("cudnn_ms", "cuDNN")
    for profile in receipt.get("profile", []):
        size = f"{form}, {profile['rows']:,} rows"
        theirs = find(libraries, "passes", rows=profile["rows"])
        delta = find(profile, "operations", name="delta")
        attend = find(profile, "operations", name="attend")
        if delta and "fla_ms" in theirs:
            yield Comparison(f"DeltaNet{size}", delta["alone_ms"], "FLA's scan", theirs["fla_ms"])
        if attend and field in theirs:
            # hunch skips most of the last layer's attention, which is no merit of its kernel.
            ours_ms = attend["alone_ms"] * theirs["attention_flops"] / attend["flops"]
            yield Comparison(f"Attention{size}", ours_ms, name, theirs[field])


def table(receipt: Json, libraries: Json, portable: Json) -> str:
    whole = list(passes(receipt, libraries))
    parts = [*mixers(receipt, libraries, is_portable=False), *mixers(portable, libraries, is_portable=True)]
    lines = ["| What | hunch, ms | Baseline, ms | Ratio |", "|---|---:|---|---:|"]
    lines += [comparison.line() for comparison in whole + parts]
    if whole:
        mean = statistics.geometric_mean(comparison.ratio for comparison in whole)
        lines += ["", f"The geometric mean of the {len(whole)} passes' ratios is {mean:.2f}."]
    return "\n".join(lines)


def chart(receipt_path: Path, libraries_path: Path) -> str:
    receipt, libraries = read(receipt_path, "hunch-bench"), read(libraries_path, "hunch-libraries")
    bars = []
    for point in receipt["sweep"]:
        theirs = find(libraries, "passes", rows=point["rows"])
        if "sum_ms" in theirs:
            parts = [theirs[name] for name in ("projections_ms", "fla_ms", "cudnn_ms")]
            bars.append(Bars(point["rows"], point["median_ms"], parts))
    if not bars:
        raise SystemExit(f"error: {libraries_path} has no sum for any size of the sweep in {receipt_path}.")
    server = receipt["server"]
    caption = f"{server['card']}, {server['precision']}, {receipt['weights']} weights"
    return draw(bars, caption, [receipt_path.name, libraries_path.name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("receipt", type=Path, help="of a run with a sweep, and perhaps --profile")
    parser.add_argument("libraries", type=Path, help="what libraries.py wrote")
    parser.add_argument("--portable", type=Path, help="a receipt of --kernels portable --profile")
    parser.add_argument("--svg", type=Path, help="write the chart here")
    arguments = parser.parse_args()

    libraries = read(arguments.libraries, "hunch-libraries")
    paths = (arguments.receipt, arguments.portable)
    receipt, portable = receipts = [read(path, "hunch-bench") if path else {} for path in paths]
    try:
        for path, each in zip(paths, receipts, strict=True):
            if path and each["server"]["card"] != libraries["card"]:
                cards = f"{each['server']['card']}, but the libraries ran on {libraries['card']}"
                raise SystemExit(f"error: {path} is from {cards}.")
        text = table(receipt, libraries, portable)
        if arguments.svg:
            arguments.svg.write_text(chart(arguments.receipt, arguments.libraries), encoding="utf-8")
    except KeyError as error:
        raise SystemExit(f"error: one of the files lacks the field {error}.") from None
    except OSError as error:
        raise SystemExit(f"error: cannot write the chart: {error}") from None
    print(text)


if __name__ == "__main__":
    main()
