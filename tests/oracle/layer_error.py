"""Each layer's error against FP32: hunch's, beside that of transformers in BF16 with the same quantization simulated.

Every layer is fed hunch's own input to it, so errors do not build up. The whole chain's logits are compared as well.
Layers are dequantized one at a time on the device. Exits with 1 if hunch's error is anywhere above twice transformers'.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from layers import Layers
from model_files import ModelFiles
from torch import Tensor
from traces import QUESTION_ROWS, STATE_ROWS, Fork, Trace, run_traces

LARGEST_RATIO = 2.0
PRECISIONS = ["exact", "w4a8", "w4a8-two-terms", "w4a4"]


@dataclass
class Errors:
    """Root-mean-square errors, as a share of what the layer adds to the residual."""

    hunch: float
    transformers: float

    @property
    def ratio(self) -> float:
        is_sound = math.isfinite(self.hunch) and 0 < self.transformers < math.inf
        return self.hunch / self.transformers if is_sound else math.inf


@dataclass
class LayerErrors:
    plain: Errors
    # With each channel divided by its size, so that a few outlier channels cannot hide the others.
    by_channel: Errors

    @classmethod
    def of(cls, given: Tensor, truth: Tensor, ours: Tensor, theirs: Tensor) -> "LayerErrors":
        def errors(size: Tensor | float) -> Errors:
            added = ((truth - given) / size).norm()
            return Errors(*(float(((output - truth) / size).norm() / added) for output in (ours, theirs)))

        sizes = truth.square().mean(dim=0).sqrt()
        return cls(errors(1.0), errors(sizes.clamp_min(sizes.median())))

    @property
    def ratio(self) -> float:
        return max(self.plain.ratio, self.by_channel.ratio)


class Comparison:
    """Carries transformers' chains through the layers beside hunch's traces."""

    def __init__(self, files: ModelFiles, fork: Fork, traces: dict[str, Trace]) -> None:
        self.files, self.fork, self.traces = files, fork, traces
        self.fp32 = Layers(files, fork, torch.float32, "exact")
        self.bf16 = {precision: Layers(files, fork, torch.bfloat16, precision) for precision in traces}
        self.fp32_chain = files.stored("embed_tokens.weight")[fork.tokens].to(files.device).float()
        self.bf16_chains = dict.fromkeys(traces, self.fp32_chain)

    def layers(self) -> Iterator[dict[str, LayerErrors]]:
        count, device = self.fp32.config.num_hidden_layers, self.files.device
        for index in range(count):
            weights = self.files.weights(self.fp32.empty(index).state_dict(), inside=f"layers.{index}.")
            inputs = [trace.inputs[index].to(device) for trace in self.traces.values()]
            self.fp32_chain, *truths = self.fp32.run(index, weights, [self.fp32_chain, *inputs])

            errors = {}
            for (precision, trace), given, truth in zip(self.traces.items(), inputs, truths, strict=True):
                chain = self.bf16_chains[precision]
                self.bf16_chains[precision], theirs = self.bf16[precision].run(index, weights, [chain, given])
                ours, rows = (trace.output, self.fork.reads) if index + 1 == count else (trace.inputs[index + 1], ...)
                errors[precision] = LayerErrors.of(given[rows], truth[rows], ours.to(device), theirs[rows])
            yield errors

    def logits(self, precision: str) -> dict[str, Any]:
        """Errors of the whole chain, once `layers` has ended."""
        truth = self.fp32.logits(self.files, self.fp32_chain)

        def errors(logits: Tensor) -> dict[str, float]:
            error = logits.to(truth.device) - truth
            return {"rms": float(error.square().mean().sqrt()), "largest": float(error.abs().max())}

        return {
            "fp32_spread": float(truth.std(dim=1).mean()),
            "hunch": errors(self.traces[precision].logits),
            "transformers": errors(self.bf16[precision].logits(self.files, self.bf16_chains[precision])),
        }


@torch.inference_mode()
def compare(files: ModelFiles, fork: Fork, traces: dict[str, Trace]) -> dict[str, Any]:
    """Prints a line a layer, and returns the report of each precision."""
    comparison = Comparison(files, fork, traces)
    print("layer; then for each precision, hunch's error / transformers' error, plain and by channel")
    layers = []
    for index, layer in enumerate(comparison.layers()):
        cells = (
            f"{name} "
            + " ".join(f"{e.hunch:.1e}/{e.transformers:.1e}={e.ratio:.2f}" for e in (of.plain, of.by_channel))
            for name, of in layer.items()
        )
        print(f"{index:2}", *cells, sep="  ", flush=True)
        layers.append(layer)

    reports = {}
    for precision, trace in traces.items():
        ratios = [layer[precision].ratio for layer in layers]
        summary = {
            "worst_ratio": max(ratios),
            "worst_layer": ratios.index(max(ratios)),
            "logits": comparison.logits(precision),
        }
        print(precision, json.dumps(summary), flush=True)
        reports[precision] = {
            "device": trace.device,
            **summary,
            "layers": [asdict(layer[precision]) for layer in layers],
        }
    return reports


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a quantized d3 checkpoint")
    parser.add_argument("--hunch", default="target/release/hunch", help="the binary")
    parser.add_argument("--device", default="cuda", help="cpu or cuda[:N], for both hunch and torch")
    parser.add_argument("--kernels", default="auto", help="hunch's --kernels")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=["exact", "w4a8"])
    parser.add_argument("--out", type=Path, help="write every figure here, as JSON")
    arguments = parser.parse_args()

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    # cuDNN's convolutions use TF32, and its attention compiles for each new shape.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)

    started = time.monotonic()
    files = ModelFiles(arguments.folder, arguments.device)
    fork = Fork(files)
    command = [arguments.hunch, "trace", "--device", arguments.device, "--kernels", arguments.kernels]
    with tempfile.TemporaryDirectory() as scratch:
        traces = run_traces(command, arguments.folder, arguments.precisions, fork, Path(scratch))
    print(f"traced {fork.rows} rows in {time.monotonic() - started:.1f} s", flush=True)
    reports = compare(files, fork, traces)

    if arguments.out:
        versions = {name: sys.modules[name].__version__ for name in ("torch", "transformers")}
        rows = {"state_rows": STATE_ROWS, "question_rows": QUESTION_ROWS}
        report = {"model": arguments.folder.resolve().name, **versions, **rows, "precisions": reports}
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    passed = all(report["worst_ratio"] <= LARGEST_RATIO for report in reports.values())
    print(f"{'passed' if passed else 'FAILED'} in {time.monotonic() - started:.1f} s")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
