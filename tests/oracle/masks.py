"""d3's attention masks, over one whole prompt."""

import torch
from torch import Tensor

MODES = ("prefix_bidir", "noncausal_full_attention", "causal")


def visible(mode: str, state_rows: int, rows: int) -> Tensor:
    """Whether query `i` sees key `j`, at `[i, j]`."""
    query, key = torch.arange(rows).unsqueeze(1), torch.arange(rows).unsqueeze(0)
    return {
        "prefix_bidir": (key < state_rows) | (query >= state_rows),
        "noncausal_full_attention": torch.ones(rows, rows, dtype=torch.bool),
        "causal": key <= query,
    }[mode]


def with_pack(is_visible: Tensor, pack_rows: int) -> Tensor:
    """The first `pack_rows` see nothing after them."""
    is_visible = is_visible.clone()
    is_visible[:pack_rows, pack_rows:] = False
    return is_visible


def additive(is_visible: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`[prompts, rows, rows]` booleans as the mask that transformers adds to the scores."""
    return torch.where(is_visible, 0.0, -torch.inf).to(dtype).unsqueeze(1)
