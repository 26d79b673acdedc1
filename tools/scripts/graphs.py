"""Timing by CUDA graphs, and the geometry that the GPU baselines share."""

import time
from collections.abc import Callable
from typing import Any

import torch

GEOMETRY_27B: dict[str, Any] = {
    "vocab_size": 248320,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 64,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 262144,
}
REPLAYS = 7


def capture(run: Callable[[], object], warm_ups: int = 2) -> Callable[[], None]:
    # The side stream does not wait for the inputs that are being made on the default one.
    torch.cuda.synchronize()
    # Tuning and lazy allocation must be over before the capture, and must not happen on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(warm_ups):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def time_ms(replay: Callable[[], None]) -> float:
    started = time.perf_counter()
    replay()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started)


def runs_ms(run: Callable[[], None]) -> list[float]:
    """Each run, after two that are not counted."""
    return [time_ms(run) for _ in range(2 + REPLAYS)][2:]


def replays_ms(run: Callable[[], object]) -> list[float]:
    return runs_ms(capture(run))
