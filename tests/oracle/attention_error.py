"""How much 8-bit attention would add to a precision's logit error, simulated on a trained Llama model in NVFP4.

Every scale comes from one row, as it must if a request is to have the same bits cold and from a held state. The text is
a chapter of Python's language reference. The logits are those of the likeliest tokens at each row of its second half.
"""

import argparse
import functools
import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import formats
import torch
from model_files import ModelFiles, Weight
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.models.llama import modeling_llama as llama

LIKELIEST_TOKENS = 16
QUERY_BLOCK = 128
INT8_MAX = 127


def rotated_int8(rows: Tensor) -> Tensor:
    """Rounds each row to INT8 after a Hadamard rotation, which spreads its outliers and keeps its dot products."""
    width = rows.shape[-1]
    hadamard = functools.reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * int(math.log2(width)))
    rotated = rows @ (hadamard / math.sqrt(width))
    scale = rotated.abs().amax(dim=-1, keepdim=True).clamp_min(1e-30) / INT8_MAX
    return (rotated / scale).round() * scale


@dataclass(frozen=True)
class Attention:
    """How queries and keys are rounded, and whether weights and values are E4M3 or stay as they are."""

    round_scores_operand: Callable[[Tensor], Tensor] | None = None
    has_e4m3_values: bool = False

    def __call__(self, _: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any) -> tuple[Tensor, None]:
        if self.round_scores_operand:
            query = self.round_scores_operand(query)
            key = self.round_scores_operand(key)
        if self.has_e4m3_values:
            group = query.shape[1] // key.shape[1]
            heads = [with_e4m3_values(q, key[0, h // group], value[0, h // group]) for h, q in enumerate(query[0])]
            mixed = torch.stack(heads).unsqueeze(0)
        else:
            mixed = scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2), None


def with_e4m3_values(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """One causal head. Each value's scale joins its weight before that is rounded."""
    scales = values.abs().amax(dim=-1).clamp_min(1e-30) / formats.E4M3_MAX
    codes = formats.nearest_e4m3(values / scales[:, None])
    mixed = []
    for first in range(0, len(queries), QUERY_BLOCK):
        end = min(first + QUERY_BLOCK, len(queries))
        scores = queries[first:end] / math.sqrt(queries.shape[-1]) @ keys[:end].T
        scores[:, first:] += torch.full((end - first, end - first), -torch.inf).triu(1)
        mixed.append(formats.round_rows(scores.softmax(-1) * scales[:end]) @ codes[:end])
    return torch.cat(mixed)


PLAIN = "plain"
ATTENTIONS = {
    PLAIN: Attention(),
    "e4m3": Attention(formats.round_rows, has_e4m3_values=True),
    "int8-scores": Attention(rotated_int8),
    "int8-scores-e4m3-values": Attention(rotated_int8, has_e4m3_values=True),
}
ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "w4a8": formats.round_rows,
    "w4a8-two-terms": functools.partial(formats.round_rows_nvfp4, terms=2),
    "w4a4": functools.partial(formats.round_rows_nvfp4, terms=1),
}


def build_layer(config: Any, weights: dict[str, Weight], precision: str) -> Any:
    """In FP32, with the precision's rounding of each projection's operands."""
    with torch.device("meta"):
        layer = llama.LlamaDecoderLayer(config, 0)
    layer.load_state_dict({name: weight.under(precision).float() for name, weight in weights.items()}, assign=True)
    if precision != "exact":
        # Projections that read the same rows have them rounded once.
        rounded = functools.lru_cache(maxsize=1)(ROUNDINGS[precision])
        for name in [name for name, weight in weights.items() if weight.is_quantized]:
            projection = layer.get_submodule(name.removesuffix(".weight"))
            projection.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return layer


@torch.inference_mode()
def measure(folder: Path, rows: int, precisions: list[str]) -> list[dict[str, Any]]:
    files = ModelFiles(folder)
    config = files.config("sdpa")
    for name, attention in ATTENTIONS.items():
        AttentionInterface.register(name, attention)
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(topics["specialnames"]).ids[:rows]
    if len(tokens) < rows:
        raise SystemExit(f"error: the text has only {len(tokens)} tokens")

    embedded = files.stored("embed_tokens.weight")[tokens].float().unsqueeze(0)
    runs = {"exact": {PLAIN: embedded}} | {each: dict.fromkeys(ATTENTIONS, embedded) for each in precisions}
    rotary = llama.LlamaRotaryEmbedding(config)
    with torch.device("meta"):
        names = list(llama.LlamaDecoderLayer(config, 0).state_dict())
    for index in range(config.num_hidden_layers):
        print(f"layer {index + 1} of {config.num_hidden_layers}", file=sys.stderr)
        weights = files.weights(names, inside=f"layers.{index}.")
        for precision, residuals in runs.items():
            layer = build_layer(config, weights, precision)
            for name, residual in residuals.items():
                config._attn_implementation = name
                residuals[name] = layer(residual, position_embeddings=rotary(residual, torch.arange(rows)[None]))

    def normed(residual: Tensor) -> Tensor:
        norm = files.stored("norm.weight").float()
        return torch.rms_norm(residual[0, rows // 2 :], norm.shape, norm, config.rms_norm_eps)

    exact = normed(runs["exact"][PLAIN])
    head = files.output_rows().float()
    likeliest = head[(exact @ head.T).topk(LIKELIEST_TOKENS).indices]

    def error(residual: Tensor) -> float:
        differences = torch.einsum("rth,rh->rt", likeliest, normed(residual) - exact)
        return (differences - differences.mean(dim=-1, keepdim=True)).square().mean().sqrt().item()

    results = []
    for precision in precisions:
        errors = {name: error(residual) for name, residual in runs[precision].items()}
        for name, found in errors.items():
            results.append({"precision": precision, "attention": name, "rms": found, "ratio": found / errors[PLAIN]})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as `hunch convert --recipe nvfp4` writes it")
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--precisions", nargs="+", choices=list(ROUNDINGS), default=["w4a8", "w4a4"])
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()
    results = measure(arguments.folder, arguments.rows, arguments.precisions)
    for result in results:
        print("{precision:15} {attention:24} {rms:.4f} {ratio:.3f}".format(**result))
    if arguments.out:
        report = {"model": arguments.folder.name, "rows": arguments.rows, "results": results}
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
