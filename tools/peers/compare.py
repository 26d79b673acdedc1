"""Sets receipts of `hunch bench` beside the result of libraries.py: prints the table of targets, and draws the chart.

Every file should come from one run on one card. A target whose figures are missing is listed as not measured.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chart import Bars, draw, figure

Json = dict[str, Any]

# The most that a pass may take, in library sums.
PASS_TARGETS = {96: 0.8, 288: 1.0, 1056: 1.0, 4128: 1.0, 32768: 1.0}
DELTA_ROWS = (288, 1056, 4128, 32768)
ATTENTION_ROWS = (4128, 32768)
LONG_STATE_TOKENS = 32743
GIB = 1 << 30


@dataclass
class Target:
    what: str
    unit: str
    ours: float | None
    baseline: float | None
    baseline_name: str
    most: float = 1.0

    def cells(self) -> list[str]:
        ours, baseline = (
            "not measured" if value is None else f"{figure(value)} {self.unit}" for value in (self.ours, self.baseline)
        )
        ratio = None if self.ours is None or not self.baseline else self.ours / self.baseline
        # Enough digits that a miss never reads as its target.
        shown = "" if ratio is None else f"{ratio:.{3 if abs(ratio - self.most) < 0.01 else 2}f}"
        verdict = "" if ratio is None else "yes" if ratio <= self.most else "**no**"
        return [self.what, ours, f"{self.baseline_name}: {baseline}", shown, f"{self.most:.2f}", verdict]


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


def operation(receipt: Json, rows: int, name: str) -> Json:
    return find(find(receipt, "profile", rows=rows), "operations", name=name)


def mixer_targets(receipt: Json, libraries: Json, is_portable: bool) -> Iterator[Target]:
    form = ", portable" if is_portable else ""
    for rows in DELTA_ROWS:
        ours, theirs = operation(receipt, rows, "delta").get("alone_ms"), find(libraries, "passes", rows=rows)
        most = 1.0 if is_portable else 0.6
        yield Target(f"DeltaNet{form}, {rows:,} rows", "ms", ours, theirs.get("fla_ms"), "FLA's scan", most)
    for rows in ATTENTION_ROWS:
        attend, theirs = operation(receipt, rows, "attend"), find(libraries, "passes", rows=rows)
        # hunch skips most of the last layer's attention, which is no merit of its kernel.
        is_known = attend and "attention_flops" in theirs
        ours = attend["alone_ms"] * theirs["attention_flops"] / attend["flops"] if is_known else None
        field, name = ("flash_ms", "PyTorch's flash") if is_portable else ("cudnn_ms", "cuDNN")
        yield Target(f"Attention{form}, {rows:,} rows", "ms", ours, theirs.get(field), name)


def targets(
    receipt: Json, libraries: Json, portable: Json, budget: Json, launch: list[float | None]
) -> Iterator[Target]:
    for rows, most in PASS_TARGETS.items():
        ours, theirs = find(receipt, "sweep", rows=rows), find(libraries, "passes", rows=rows)
        yield Target(f"A pass, {rows:,} rows", "ms", ours.get("median_ms"), theirs.get("sum_ms"), "library sum", most)
    yield from mixer_targets(receipt, libraries, is_portable=False)
    yield from mixer_targets(portable, libraries, is_portable=True)
    for field, connection in (("outside_ms", "a new connection"), ("outside_kept_open_ms", "an open connection")):
        outside_ms = find(receipt, "sweep", rows=288).get(field)
        yield Target(f"Outside the pass, 288 rows, {connection}", "ms", outside_ms, 0.5, "limit")

    one, many = (find(receipt, "scaling", state_tokens=LONG_STATE_TOKENS, questions=count) for count in (1, 16))
    yield Target("16 questions on a 32k state", "ms", many.get("median_ms"), one.get("median_ms"), "1 question", 1.08)
    arena = (receipt["server"].get("memory") or {}).get("arena_bytes")
    yield Target("Its arena", "GiB", arena / GIB if arena and many else None, 3, "limit")
    fitted = find(budget, "scaling", state_tokens=LONG_STATE_TOKENS, questions=16)
    yield Target("The same within a budget", "ms", fitted.get("median_ms"), 2900, "limit")
    yield Target("Its GPU memory", "MiB", fitted.get("process_mib") or fitted.get("card_mib"), 16851, "limit")

    verified, unverified, hashing = launch
    yield Target("Launch to first answer", "s", verified, hashing, "hashing the largest shard", 1.15)
    yield Target("The same with `--verify none`", "s", unverified, 4, "limit")


def table(rows: Iterator[Target]) -> str:
    head = ["| What | hunch | Baseline | Ratio | At most | Met |", "|---|---:|---|---:|---:|---|"]
    return "\n".join(head + [f"| {' | '.join(target.cells())} |" for target in rows])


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
    parser.add_argument(
        "receipt", type=Path, help=f"of a run with --profile and --scaling {LONG_STATE_TOKENS}x1 and x16"
    )
    parser.add_argument("libraries", type=Path, help="what libraries.py wrote")
    parser.add_argument("--portable", type=Path, help="a receipt with the profile of the portable mixers")
    parser.add_argument("--budget", type=Path, help=f"a receipt of {LONG_STATE_TOKENS}x16 within a --memory-budget")
    seconds = ("VERIFIED", "UNVERIFIED", "HASHING")
    parser.add_argument("--launch", type=float, nargs=3, metavar=seconds, default=[None] * 3, help="in seconds")
    parser.add_argument("--svg", type=Path, help="write the chart here")
    arguments = parser.parse_args()

    libraries = read(arguments.libraries, "hunch-libraries")
    paths = (arguments.receipt, arguments.portable, arguments.budget)
    receipt, portable, budget = receipts = [read(path, "hunch-bench") if path else {} for path in paths]
    try:
        for path, each in zip(paths, receipts, strict=True):
            if path and each["server"]["card"] != libraries["card"]:
                cards = f"{each['server']['card']}, but the libraries ran on {libraries['card']}"
                raise SystemExit(f"error: {path} is from {cards}.")
        text = table(targets(receipt, libraries, portable, budget, arguments.launch))
        if arguments.svg:
            arguments.svg.write_text(chart(arguments.receipt, arguments.libraries), encoding="utf-8")
    except KeyError as error:
        raise SystemExit(f"error: one of the files lacks the field {error}.") from None
    except OSError as error:
        raise SystemExit(f"error: cannot write the chart: {error}") from None
    print(text)


if __name__ == "__main__":
    main()
