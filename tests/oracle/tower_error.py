"""Holds the vision tower's error to that of transformers in BF16. Both are measured against transformers in FP32.

hunch passes if its error is at most twice as large. The report also has the median time of hunch's tower, from the
resized pixels on the host to the rows there, and on a GPU from its first kernel to its last.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import vision
from model_files import ModelFiles
from PIL import Image
from torch import Tensor

MOST_RATIO = 2.0


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    if width % 32 or height % 32 or not vision.LEAST_PIXELS <= width * height <= vision.MOST_PIXELS:
        raise argparse.ArgumentTypeError(f"the processor would resize a picture of {text}")
    return width, height


def trace(command: list[str], folder: Path, image: Image.Image) -> tuple[Tensor, dict[str, Any]]:
    """hunch's rows, and its report."""
    with tempfile.TemporaryDirectory() as scratch:
        pixels = Path(scratch, "pixels.rgb")
        pixels.write_bytes(image.tobytes())
        arguments = [str(folder), str(pixels), scratch, "--picture-width", str(image.width)]
        report = json.loads(subprocess.run([*command, *arguments], stdout=subprocess.PIPE, check=True).stdout)
        rows = np.fromfile(Path(scratch, "output.f32"), dtype="<f4").reshape(report["shapes"]["output"])
    return torch.from_numpy(rows), report


@torch.inference_mode()
def encode(tower: Any, image: Image.Image) -> Tensor:
    inputs = vision.processed([image]).to(tower.device)
    rows: Tensor = tower(inputs.pixel_values.to(tower.dtype), inputs.image_grid_thw).pooler_output
    return rows.float().cpu()


def errors(rows: Tensor, exact: Tensor) -> dict[str, float]:
    """The length of the difference as a share of the exact length: of all the rows, and of the worst one."""
    by_row = (rows - exact).norm(dim=1) / exact.norm(dim=1)
    return {"all": ((rows - exact).norm() / exact.norm()).item(), "worst_row": by_row.max().item()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkpoint with a vision tower")
    parser.add_argument("--hunch", default="target/release/hunch")
    parser.add_argument("--device", default="cuda", help="of both hunch and transformers")
    parser.add_argument("--sizes", type=size, nargs="+", default=[(1024, 576), (1280, 1280)], metavar="WIDTHxHEIGHT")
    parser.add_argument("--out", type=Path, help="write the report here, as JSON")
    arguments = parser.parse_args()

    # cuDNN would compute the FP32 convolution of the patches in TF32.
    torch.backends.cudnn.allow_tf32 = False
    files = ModelFiles(arguments.folder)
    exact_tower = vision.tower(files, arguments.device, torch.float32)
    bf16_tower = vision.tower(files, arguments.device, torch.bfloat16)
    results = []
    for width, height in arguments.sizes:
        image = vision.picture(width, height)
        rows, report = trace([arguments.hunch, "trace", "--device", arguments.device], arguments.folder, image)
        exact = encode(exact_tower, image)
        ours = errors(rows, exact)
        theirs = errors(encode(bf16_tower, image), exact)
        results.append(
            {
                "card": report["device"]["card"],
                "tokens": len(rows),
                "hunch": ours,
                "transformers_bf16": theirs,
                "passed": all(ours[kind] <= MOST_RATIO * theirs[kind] for kind in ours),
                "hunch_ms": round(statistics.median(report["times_ms"]), 3),
                "hunch_kernels_ms": round(statistics.median(report["kernels_ms"]), 3) if report["kernels_ms"] else None,
            }
        )
        print(json.dumps(results[-1]), flush=True)
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    return 0 if all(result["passed"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
