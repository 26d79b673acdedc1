"""Times the best library kernels for one pass of the 27B geometry, and adds them up.

docs/reference/benchmark.md has the method.

Needs torch with CUDA, and fla-core 0.6. Most of a first run is Triton tuning FLA's kernels; it keeps them in
TRITON_CACHE_DIR. A part that fails leaves the others running, and the exit status is then 1.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from graphs import GEOMETRY_27B, capture, replays_ms, time_ms
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

ROWS = [112, 160, 200, 256, 288, 320, 400, 512, 1056, 2800, 4128, 32768]
# In the order they run: the last heats the card.
PARTS = ["projections", "cudnn", "flash", "fla", "sustained"]
ATTENTION_EVERY = 4
# Calls in one graph. Each projection has its own weights, so that they come from DRAM.
COPIES = 8
HEATING_MS = 1000
CARD_FIELDS = {
    "sm_mhz": "clocks.sm",
    "memory_mhz": "clocks.mem",
    "watts": "power.draw.instant",
    "limit_watts": "power.limit",
    "celsius": "temperature.gpu",
}

Figures = dict[str, Any]


def card_state() -> dict[str, float] | None:
    """What nvidia-smi knows of the clocks and the power, on a machine with one card."""
    command = ["nvidia-smi", f"--query-gpu={','.join(CARD_FIELDS.values())}", "--format=csv,noheader,nounits"]
    try:
        (line,) = subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.splitlines()
        cells = dict(zip(CARD_FIELDS, line.split(","), strict=True))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return {name: float(cell) for name, cell in cells.items() if cell.strip().replace(".", "", 1).isdecimal()}


def median_ms(run: Callable[[], object]) -> float:
    return statistics.median(replays_ms(run))


class Libraries:
    """Each part gives its ms for all the layers of one pass."""

    def __init__(self, geometry: dict[str, Any], device: str) -> None:
        self.geometry, self.device = geometry, device
        hidden, intermediate, head = (geometry[name] for name in ("hidden_size", "intermediate_size", "head_dim"))
        queries, keys = head * geometry["num_attention_heads"], head * geometry["num_key_value_heads"]
        delta_keys = geometry["linear_num_key_heads"] * geometry["linear_key_head_dim"]
        delta_values = geometry["linear_num_value_heads"] * geometry["linear_value_head_dim"]
        # Features and inputs.
        self.shapes = {
            "delta_in": (2 * (delta_keys + delta_values), hidden),
            "delta_out": (hidden, delta_values),
            "qkv": (2 * (queries + keys), hidden),
            "attention_out": (hidden, queries),
            "gate_up": (2 * intermediate, hidden),
            "down": (hidden, intermediate),
        }
        # The projections of a pass, in order.
        self.calls: list[str] = []
        for layer in range(1, geometry["num_hidden_layers"] + 1):
            mixer = ["qkv", "attention_out"] if layer % ATTENTION_EVERY == 0 else ["delta_in", "delta_out"]
            self.calls += [*mixer, "gate_up", "down"]
        self.one = torch.ones((), device=device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.bfloat16)

    @functools.cached_property
    def weights(self) -> dict[str, list[Tensor]]:
        return {
            name: [self.normal(*shape).to(torch.float8_e4m3fn) for _ in range(COPIES)]
            for name, shape in self.shapes.items()
        }

    def projecting(self, calls: list[str], rows: int) -> Callable[[], None]:
        """Runs those projections in cuBLASLt's FP8, with fast accumulation."""
        inputs = {name: self.normal(rows, self.shapes[name][1]).to(torch.float8_e4m3fn) for name in set(calls)}
        pairs = [(inputs[name], self.weights[name][calls[:at].count(name) % COPIES]) for at, name in enumerate(calls)]

        def project() -> None:
            for given, weight in pairs:
                torch._scaled_mm(given, weight.t(), self.one, self.one, out_dtype=torch.bfloat16, use_fast_accum=True)

        return project

    def projections(self, rows: int) -> Figures:
        each = {
            name: median_ms(self.projecting([name] * COPIES, rows)) / COPIES * self.calls.count(name)
            for name in self.shapes
        }
        return {"projections_ms": sum(each.values()), "by_projection_ms": each}

    def sustained(self, rows: int) -> Figures:
        """A whole pass's projections as one graph, once the card has been running it for a second."""
        # A graph holds no reference to its inputs, so this must.
        project = self.projecting(self.calls, rows)
        self.projecting(list(self.shapes), rows)()
        replay = capture(project, warm_ups=0)
        heating_ms = 0.0
        while heating_ms < HEATING_MS:
            heating_ms += time_ms(replay)
        with ThreadPoolExecutor(1) as beside:
            state, times = beside.submit(card_state), [time_ms(replay)]
            while sum(times) < HEATING_MS / 2 or not state.done():
                times.append(time_ms(replay))
        return {"sustained_projections_ms": statistics.median(times), "sustained_card": state.result()}

    def attention(self, name: str, backend: SDPBackend, rows: int) -> Figures:
        heads, width = self.geometry["num_attention_heads"], self.geometry["head_dim"]
        queries, layers = self.normal(1, heads, rows, width), self.calls.count("qkv")
        keys, values = (self.normal(1, self.geometry["num_key_value_heads"], rows, width) for _ in range(2))
        with sdpa_kernel(backend):
            each = median_ms(lambda: scaled_dot_product_attention(queries, keys, values, enable_gqa=True))
        return {name: each * layers, "attention_flops": 4 * rows * rows * heads * width * layers}

    def cudnn(self, rows: int) -> Figures:
        return self.attention("cudnn_ms", SDPBackend.CUDNN_ATTENTION, rows)

    def flash(self, rows: int) -> Figures:
        return self.attention("flash_ms", SDPBackend.FLASH_ATTENTION, rows)

    def fla(self, rows: int) -> Figures:
        # Here, because it takes seconds, and the other parts can do without it.
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule

        heads = (1, rows, self.geometry["linear_num_value_heads"])
        queries, keys = (self.normal(*heads, self.geometry["linear_key_head_dim"]) for _ in range(2))
        values = self.normal(*heads, self.geometry["linear_value_head_dim"])
        decays = -torch.rand(heads, device=self.device)
        betas = torch.rand(heads, device=self.device, dtype=torch.bfloat16)

        def scan() -> None:
            for _ in range(COPIES):
                chunk_gated_delta_rule(queries, keys, values, g=decays, beta=betas, use_qk_l2norm_in_kernel=True)

        return {"fla_ms": median_ms(scan) / COPIES * self.calls.count("delta_in")}


def with_sums(figures: Figures) -> Figures:
    """A sum is there only if all of its terms are."""
    sums = {}
    for name, projections in (("sum_ms", "projections_ms"), ("sustained_sum_ms", "sustained_projections_ms")):
        terms = (projections, "fla_ms", "cudnn_ms")
        if all(term in figures for term in terms):
            sums[name] = sum(figures[term] for term in terms)
    return figures | sums


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: rounded(inner) for name, inner in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


@torch.no_grad()
def run(geometry: dict[str, Any], device: str, row_counts: list[int], parts: list[str], out: Path | None) -> bool:
    """Returns whether every part ran."""
    started = time.monotonic()
    heading = {"format": "hunch-libraries", "version": 1, "card": torch.cuda.get_device_name(), "idle": card_state()}
    libraries = Libraries(geometry, device)
    passes: dict[int, Figures] = {rows: {"rows": rows} for rows in row_counts}
    failures = []
    for part in (part for part in PARTS if part in parts):
        for rows, figures in passes.items():
            try:
                found = getattr(libraries, part)(rows)
                figures |= found
            except Exception as error:
                found = {"failed": f"{type(error).__name__}: {error}"}
                failures.append({"part": part, "rows": rows, "error": type(error).__name__})
            print(f"{time.monotonic() - started:5.1f} s {part} {rows}", json.dumps(rounded(found)), flush=True)
            # After each figure, so that a run that is cut short keeps what it has.
            if out:
                versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in ("torch", "fla")}
                listed = [rounded(with_sums(each)) for each in passes.values()]
                report = {**heading, "versions": versions, "failures": failures, "passes": listed}
                out.write_text(json.dumps(report, indent=1) + "\n")
    for figures in map(with_sums, passes.values()):
        print(json.dumps(rounded({name: value for name, value in figures.items() if not isinstance(value, dict)})))
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()
    if min(arguments.rows) < 1:
        parser.error("--rows must be 1 or more")
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"there is no folder {arguments.out.parent} for --out")
    if not torch.cuda.is_available():
        raise SystemExit("error: these baselines need a GPU, and this torch finds none.")
    return 0 if run(GEOMETRY_27B, "cuda", arguments.rows, arguments.parts, arguments.out) else 1


if __name__ == "__main__":
    sys.exit(main())
