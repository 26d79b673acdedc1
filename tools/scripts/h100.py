"""Times one pass of the 27B geometry in transformers: BF16, FLA's DeltaNet kernels, replayed as a CUDA graph.

The weights are random and made on the GPU, which needs 60 GB. Needs transformers 5.17, and fla-core and
flash-linear-attention 0.6. Most of a first run is Triton tuning FLA's kernels; it keeps them in TRITON_CACHE_DIR.
"""

import argparse
import functools
import inspect
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from graphs import GEOMETRY_27B, replays_ms
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen
from transformers.models.qwen3_5.configuration_qwen3_5 import Qwen3_5TextConfig


def build(geometry: dict[str, Any], device: str) -> Any:
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device(device):
            return qwen.Qwen3_5TextModel(Qwen3_5TextConfig(**geometry)).eval()
    finally:
        torch.set_default_dtype(torch.float32)


def origin(function: Callable[..., Any]) -> str:
    """The package whose code runs behind one of transformers' replaceable functions."""
    if inspect.isfunction(function):
        function = inspect.getclosurevars(function).nonlocals.get("implementation", function)
    return function.__module__.partition(".")[0]


def require_fla() -> None:
    if origin(qwen.torch_chunk_gated_delta_rule) == "transformers":
        raise SystemExit("error: transformers could not import FLA, and without it the baseline is unfairly slow.")


def software() -> dict[str, Any]:
    packages = ("torch", "transformers", "fla")
    return {
        "versions": {name: getattr(sys.modules.get(name), "__version__", None) for name in packages},
        "deltanet_from": origin(qwen.torch_chunk_gated_delta_rule),
        "convolution_from": origin(qwen.causal_conv1d_fn),
    }


@torch.no_grad()
def measure(model: Any, rows: int) -> dict[str, Any]:
    tokens = torch.randint(model.config.vocab_size, (1, rows), device=model.device)
    times = [round(ms, 2) for ms in replays_ms(functools.partial(model, input_ids=tokens, use_cache=False))]
    return {"rows": rows, "median_ms": statistics.median(times), "all_ms": times}


def run(geometry: dict[str, Any], device: str, row_counts: list[int], out: Path | None) -> None:
    started = time.monotonic()
    model = build(geometry, device)
    report = {
        "card": torch.cuda.get_device_name(),
        "peer": "transformers, BF16, causal mask, CUDA graph, random weights",
        **software(),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
    }
    print(f"{time.monotonic() - started:5.1f} s", json.dumps(report), flush=True)
    passes = []
    for rows in row_counts:
        passes.append(measure(model, rows))
        print(f"{time.monotonic() - started:5.1f} s", json.dumps(passes[-1]), flush=True)
        # After each size, so that a run that is cut short keeps what it has.
        if out:
            out.write_text(json.dumps({**report, "passes": passes}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[288, 4128])
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()
    require_fla()
    run(GEOMETRY_27B, "cuda", arguments.rows, arguments.out)


if __name__ == "__main__":
    main()
