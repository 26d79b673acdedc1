"""Times the peers of a request with one picture, at the 27B geometry with random BF16 weights.

`libraries` is the sum of cuBLAS's products and cuDNN's attention in the vision tower, with nothing between them.
`transformers` is a whole request with FLA, from patches and token ids on the device to the last row there, as a CUDA
graph if it can be captured. That part needs 60 GB, and what h100.py needs.
"""

import argparse
import functools
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h100
import torch
from graphs import GEOMETRY_27B, capture, runs_ms
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers import vision_utils
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen
from transformers.models.qwen3_5.configuration_qwen3_5 import Qwen3_5VisionConfig

TOWER_27B = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "out_hidden_size": 5120}
PATCH_VALUES = 1536
TOWER_TOKENS = [576, 1600]
# Each picture's size, and its rows and columns of tokens once it is resized.
GRIDS = {"224x224": (8, 8), "512x384": (12, 16), "1024x576": (18, 32), "1280x720": (22, 40), "1600x900": (28, 50)}
NO_MASKS = {"full_attention": None, "linear_attention": None}


def timed(run: Callable[[], Any], device: str) -> dict[str, Any]:
    way = "eager"
    if device != "cpu":
        try:
            run, way = capture(run), "graph"
        except RuntimeError as error:
            way = f"eager, since the capture failed: {error}"[:300]
    return {"median_ms": round(statistics.median(runs_ms(run)), 3), "way": way}


def libraries(tower: dict[str, int], tokens: int, device: str) -> dict[str, Any]:
    """Every block has weights of its own, so that they come from DRAM."""
    random = functools.partial(torch.randn, device=device, dtype=torch.bfloat16)
    patches = 4 * tokens
    width, inner, heads = tower["hidden_size"], tower["intermediate_size"], tower["num_heads"]
    block = [(patches, width, 3 * width), (patches, width, width), (patches, width, inner), (patches, inner, width)]
    merger = [(tokens, 4 * width, 4 * width), (tokens, 4 * width, tower["out_hidden_size"])]
    shapes = [(patches, PATCH_VALUES, width), *block * tower["depth"], *merger]
    inputs = {(rows, columns): random(rows, columns) for rows, columns, _ in set(shapes)}
    products = [(inputs[rows, columns], random(out, columns) * 0.03, random(out)) for rows, columns, out in shapes]
    query, key, value = random(3, 1, heads, patches, width // heads)

    def multiply() -> None:
        for product in products:
            linear(*product)

    def attend() -> None:
        with sdpa_kernel(SDPBackend.MATH if device == "cpu" else SDPBackend.CUDNN_ATTENTION):
            for _ in range(tower["depth"]):
                scaled_dot_product_attention(query, key, value)

    parts = {"cublas": timed(multiply, device), "cudnn": timed(attend, device)}
    return {"tokens": tokens, "sum_ms": round(sum(part["median_ms"] for part in parts.values()), 3), **parts}


def build_tower(tower: dict[str, int], device: str) -> Any:
    with torch.device(device):
        return qwen.Qwen3_5VisionModel(Qwen3_5VisionConfig(**tower)).to(torch.bfloat16).eval()


def whole_request(tower: Any, text: Any, grid: tuple[int, int], text_rows: int, device: str) -> dict[str, Any]:
    """What depends only on the picture's size is worked out beforehand, which a graph needs."""
    grid_thw = torch.tensor([[1, 2 * grid[0], 2 * grid[1]]])
    indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
        grid_thw, num_grid_per_side=tower.num_grid_per_side, mode="bilinear", align_corners=True, spatial_merge_size=2
    )
    known = {
        "interp_indices": indices.to(device),
        "interp_weights": weights.to(device),
        "position_ids": vision_utils.get_vision_position_ids(grid_thw, 2).to(device),
        "cu_seqlens": vision_utils.get_vision_cu_seqlens(grid_thw),
    }
    rows = grid[0] * grid[1] + text_rows
    patches = torch.randn(4 * grid[0] * grid[1], PATCH_VALUES, device=device, dtype=torch.bfloat16)
    tokens = torch.randint(text.config.vocab_size, (text_rows,), device=device)
    positions = torch.arange(rows, device=device).expand(3, 1, -1)

    def encode() -> Tensor:
        encoded: Tensor = tower(patches, grid_thw, **known).pooler_output
        return encoded

    def answer() -> None:
        embedded = torch.cat([encode(), text.embed_tokens(tokens)]).unsqueeze(0)
        text(inputs_embeds=embedded, position_ids=positions, attention_mask=NO_MASKS, use_cache=False)

    return {"rows": rows, **timed(answer, device), "tower": timed(encode, device)}


@torch.no_grad()
def measure(
    parts: list[str], tower: dict[str, int], geometry: dict[str, Any], text_rows: int, device: str
) -> list[dict[str, Any]]:
    results = []

    def note(result: dict[str, Any]) -> None:
        results.append(result)
        print(json.dumps(result), flush=True)

    if "libraries" in parts:
        for tokens in TOWER_TOKENS:
            note({"part": "libraries", **libraries(tower, tokens, device)})
    if "transformers" in parts:
        models = build_tower(tower, device), h100.build(geometry, device)
        # Triton tunes a kernel on the first length that it sees, and that matters most on the longest.
        for size, grid in reversed(GRIDS.items()):
            note({"part": "transformers", "size": size, **whole_request(*models, grid, text_rows, device)})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["libraries", "transformers"], default=["libraries"])
    parser.add_argument("--text-rows", type=int, default=97, help="the rows of a request beside the picture's")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()
    if "transformers" in arguments.parts:
        h100.require_fla()
    results = measure(arguments.parts, TOWER_27B, GEOMETRY_27B, arguments.text_rows, "cuda")
    if arguments.out:
        report = {"card": torch.cuda.get_device_name(), **h100.software(), "results": results}
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
