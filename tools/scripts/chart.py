"""The chart of docs/performance.md, as SVG. Times span three decades, so each size is drawn to its own library sum."""

from dataclasses import dataclass
from html import escape

WIDTH, LEFT, RIGHT, TOP, PITCH, BAR = 760, 110, 150, 96, 52, 18
LEGEND = {"hunch": "hunch", "part0": "cuBLASLt FP8 projections", "part1": "FLA's scan", "part2": "cuDNN attention"}
# It has its own background, because a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-size: 16px; font-weight: 600 }
.page { fill: #ffffff } .sum { stroke: #59636e; stroke-dasharray: 3 3 }
.hunch { fill: #0969da } .part0 { fill: #afb8c1 } .part1 { fill: #d4a72c } .part2 { fill: #57606a }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3 } .page { fill: #0d1117 } .sum { stroke: #9198a1 }
.hunch { fill: #4493f8 } .part0 { fill: #59636e } .part2 { fill: #c9d1d9 }
}
"""


@dataclass
class Bars:
    rows: int
    hunch_ms: float
    # In the legend's order.
    library_ms: list[float]

    @property
    def ratio(self) -> float:
        return self.hunch_ms / sum(self.library_ms)


def figure(value: float) -> str:
    """Three digits, or all of the whole part."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{attributes}>{escape(words, quote=False)}</text>'


def box(kind: str, x: float, y: float, width: float, height: float = BAR) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def draw(sizes: list[Bars], caption: str, sources: list[str]) -> str:
    """`sources` are the files that it was made from, which a test makes it from again."""
    height, title = TOP + PITCH * len(sizes) + 4, "One pass, beside the sum of the library kernels (shorter is faster)"
    sum_width = (WIDTH - LEFT - RIGHT) / max(1.0, *(size.ratio for size in sizes))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{title}</title>",
        f"<metadata>{''.join(f'<source>{escape(source)}</source>' for source in sources)}</metadata>",
        f"<style>{STYLE}</style>",
        box("page", 0, 0, WIDTH, height),
        text(16, 26, title, ' class="title"'),
        text(16, 46, f"{caption}. Each size is drawn to its own sum."),
    ]
    x = float(LEFT)
    for kind, name in LEGEND.items():
        lines += [box(kind, x, 66, 12, 12), text(x + 18, 77, name)]
        x += 44 + 7 * len(name)

    for index, size in enumerate(sizes):
        y, x, total = TOP + PITCH * index, LEFT, sum(size.library_ms)
        lines.append(text(LEFT - 12, y + BAR + 5, f"{size.rows:,} rows", ' text-anchor="end"'))
        lines.append(box("hunch", LEFT, y, sum_width * size.ratio))
        label = f"{figure(size.hunch_ms)} ms, {size.ratio:.2f}×"
        lines.append(text(LEFT + sum_width * max(1.0, size.ratio) + 8, y + 14, label, ' font-weight="600"'))
        for part, ms in enumerate(size.library_ms):
            lines.append(box(f"part{part}", x, y + BAR + 2, sum_width * ms / total))
            x += sum_width * ms / total
        lines.append(text(x + 8, y + BAR + 16, f"{figure(total)} ms"))
    end = f"{LEFT + sum_width:.1f}"
    lines.append(f'<line class="sum" x1="{end}" x2="{end}" y1="{TOP - 6}" y2="{height - 12}"/>')
    return "\n".join([*lines, "</svg>"]) + "\n"
