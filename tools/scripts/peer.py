"""transformers' side of side_by_side.py: a checkpoint in BF16, at its fastest. It runs in a process of its own."""

import contextlib
import gc
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import h100
import torch
from graphs import GEOMETRY_27B, capture, replays_ms, runs_ms
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/oracle"))
from families import FAMILIES
from prompts import Json
from reference import text_model

DTYPE = torch.bfloat16
ATTENTION_KERNELS = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
# The families' masks are told to the attention modules, since a mask tensor rules out the fastest kernels.
NO_MASKS = {"full_attention": None, "linear_attention": None}
LOADING_THREADS = 8
STAGED_VALUES = 1 << 24


def state_first(module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, **flags: Any) -> tuple[Tensor, None]:
    """`prefix_bidir` for one question, as two calls with no mask."""
    rows = module.state_rows
    state = sdpa_attention_forward(module, query[:, :, :rows], key[:, :, :rows], value[:, :, :rows], None, **flags)
    question = sdpa_attention_forward(module, query[:, :, rows:], key, value, None, **flags)
    return torch.cat([state[0], question[0]], dim=1), None


AttentionInterface.register("state_first", state_first)


def upload(stored: Tensor, device: str) -> Tensor:
    """In BF16, through pinned memory, which several threads can fill at once."""
    loaded = torch.empty(stored.shape, dtype=DTYPE, device=device)
    for source, target in zip(stored.view(-1).split(STAGED_VALUES), loaded.view(-1).split(STAGED_VALUES), strict=True):
        target.copy_(source.pin_memory() if loaded.is_cuda else source)
    return loaded


def remembering(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Clef's head copies a list to the GPU at each call, which no graph can hold. This copies it once."""
    made: dict[str, Tensor] = {}

    def tensor(values: object, **flags: Any) -> Tensor:
        if (key := repr((values, flags))) not in made:
            made[key] = make(values, **flags)
        return made[key]

    return tensor


class Peer:
    def __init__(self, folder: Path, family: str, device: str) -> None:
        self.reference = FAMILIES[family](folder, device, DTYPE)
        files, mode = self.reference.files, self.reference.mode
        config = files.config("state_first" if mode == "prefix_bidir" else "sdpa")
        if hasattr(config, "num_experts"):
            config._experts_implementation = "grouped_mm"
        with ThreadPoolExecutor(LOADING_THREADS) as threads:

            def tensors(names: list[str]) -> list[Tensor]:
                return list(threads.map(lambda name: upload(files.stored(name), device), names))

            self.model = text_model(config, device, tensors)
        self.attentions = [layer.self_attn for layer in self.model.layers if hasattr(layer, "self_attn")]
        for attention in self.attentions:
            attention.is_causal = mode == "causal"

    def attention_ms(self, rows: int) -> dict[SDPBackend, float]:
        """One attention layer in each kernel that can run it in a graph."""
        hidden = torch.randn(1, rows, self.model.config.hidden_size, device=self.model.device, dtype=DTYPE)
        turns = self.model.rotary_emb(hidden, torch.arange(rows, device=hidden.device).expand(3, 1, -1))
        times = {}
        for kernel in ATTENTION_KERNELS:
            with contextlib.suppress(RuntimeError, AssertionError), sdpa_kernel(kernel):
                times[kernel] = statistics.median(replays_ms(lambda: self.attentions[0](hidden, turns, None)))
        return times

    def experts_hit(self, backbone: Callable[[], None]) -> float | None:
        """How many of a layer's experts get a row, on average."""
        routers, hit = [layer.mlp.gate for layer in self.model.layers if hasattr(layer.mlp, "gate")], []
        if not routers:
            return None
        with contextlib.ExitStack() as hooks:
            for router in routers:
                hooks.enter_context(router.register_forward_hook(lambda _, __, out: hit.append(len(out[2].unique()))))
            backbone()
        return statistics.fmean(hit)

    @torch.no_grad()
    def measure(self, request: Json) -> dict[str, Any]:
        """From token ids on the device to logits there."""
        (prompt,) = self.reference.prompts(request)
        tokens = torch.tensor([prompt.tokens], device=self.model.device)
        for attention in self.attentions:
            attention.state_rows = prompt.state_rows
        attention_ms = self.attention_ms(len(prompt.tokens))
        kernel = min(attention_ms, key=attention_ms.__getitem__, default=None)
        results: dict[str, Any] = {}
        constant = remembering(torch.tensor)

        def backbone() -> None:
            with sdpa_kernel(kernel) if kernel is not None else contextlib.nullcontext():
                results["hidden"] = self.model(tokens, attention_mask=NO_MASKS, use_cache=False).last_hidden_state[0]

        def head() -> None:
            with mock.patch.object(torch, "tensor", constant):
                results["logits"] = self.reference.read(prompt, results["hidden"])

        def then_head(first: Callable[[], None]) -> Callable[[], None]:
            def both() -> None:
                first()
                head()

            return both

        experts_hit, not_captured = self.experts_hit(backbone), []
        ways = {
            "graph": lambda: capture(then_head(backbone), warm_ups=1),
            "graph, with an eager head": lambda: then_head(capture(backbone, warm_ups=1)),
        }
        way, run = "eager", then_head(backbone)
        for name, prepare in ways.items():
            try:
                way, run = name, prepare()
                break
            except (RuntimeError, AssertionError) as error:
                not_captured.append(f"{type(error).__name__}: {error}"[:300])
        times = [round(ms, 3) for ms in runs_ms(run)]
        return {
            "rows": len(prompt.tokens),
            "median_ms": statistics.median(times),
            "all_ms": times,
            "way": way,
            "not_captured": not_captured,
            "mask": self.reference.mode,
            "attention": kernel.name if kernel is not None else None,
            "attention_layer_ms": {each.name: round(ms, 3) for each, ms in attention_ms.items()},
            "experts_hit": experts_hit,
            "probabilities": self.reference.answers(request, [each.cpu() for each in results["logits"]]),
        }


# What follows is called from the other process.
loaded: list[Peer] = []


def begin(device: str) -> dict[str, Any]:
    if device != "cpu":
        h100.require_fla()
        torch.cuda.init()
    torch.set_num_threads(1)
    return h100.software()


@torch.no_grad()
def tune(value_heads: int, row_counts: list[int], device: str) -> None:
    """Has Triton compile and tune FLA's kernels for that many heads, into its cache on disk."""
    one_layer = {"linear_num_value_heads": value_heads, "num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 8}
    model = h100.build(GEOMETRY_27B | one_layer | {"hidden_size": 192}, device)
    # A kernel is tuned on the first length that it sees, and matters most on the longest.
    for rows in sorted(row_counts, reverse=True):
        model(torch.randint(8, (1, rows), device=device), attention_mask=NO_MASKS, use_cache=False)


def load(folder: Path, family: str, device: str) -> None:
    loaded.append(Peer(folder, family, device))


def measure(request: Json) -> dict[str, Any]:
    return loaded[0].measure(request)


def unload() -> None:
    loaded.clear()
    gc.collect()
    torch.cuda.empty_cache()
