"""transformers' decoder layers, built one at a time around weights that are already on the device."""

import functools
import inspect

import formats
import masks
import torch
from model_files import ModelFiles, Weight
from torch import Tensor
from traces import Fork
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

# Where FLA is installed transformers takes its kernels, which round inside and take long to compile.
qwen.torch_chunk_gated_delta_rule = inspect.unwrap(qwen.torch_chunk_gated_delta_rule)
qwen.causal_conv1d_fn = inspect.unwrap(qwen.causal_conv1d_fn)

NVFP4_TERMS = {"w4a4": 1, "w4a8-two-terms": 2}


class Layers:
    """In FP32, or in BF16 with the quantization of `precision` simulated."""

    def __init__(self, files: ModelFiles, fork: Fork, dtype: torch.dtype, precision: str) -> None:
        self.fork, self.dtype, self.precision = fork, dtype, precision
        # Plain products in FP32; transformers' default in BF16, which keeps the scores in FP32.
        self.config = files.config("eager" if dtype == torch.float32 else "sdpa")
        self.mask = masks.additive(fork.visible, dtype)
        positions = torch.arange(fork.sources.shape[1], device=files.device).expand(3, 1, -1)
        self.turns = qwen.Qwen3_5TextRotaryEmbedding(self.config).to(files.device)(self.mask, positions)

    def empty(self, index: int) -> torch.nn.Module:
        with torch.device("meta"):
            layer: torch.nn.Module = qwen.Qwen3_5DecoderLayer(self.config, index)
        return layer.eval()

    def run(self, index: int, weights: dict[str, Weight], residuals: list[Tensor]) -> list[Tensor]:
        """Layer `index` of each `[rows, hidden]` residual of the pass."""
        layer = self.empty(index)
        layer.load_state_dict(
            {name: w.under(self.precision).to(self.dtype) for name, w in weights.items()}, assign=True
        )
        for name, weight in weights.items():
            if self.precision != "exact" and weight.is_quantized:
                terms = NVFP4_TERMS.get(self.precision) if weight.block_scales is not None else None
                rounded = functools.partial(formats.round_rows_nvfp4, terms=terms) if terms else formats.round_rows
                projection = layer.get_submodule(name.removesuffix(".weight"))
                projection.register_forward_pre_hook(lambda _, inputs, rounded=rounded: rounded(inputs[0]))
        mask = self.mask if layer.block_type == "full_attention" else None
        outputs = (layer(residual[self.fork.sources].to(self.dtype), self.turns, mask) for residual in residuals)
        return [output.flatten(0, 1)[self.fork.places].float() for output in outputs]

    def logits(self, files: ModelFiles, residual: Tensor) -> Tensor:
        norm = qwen.Qwen3_5RMSNorm(self.config.hidden_size, self.config.rms_norm_eps)
        norm.load_state_dict({"weight": files.weight("norm.weight").values.to(self.dtype)}, assign=True)
        logits: Tensor = norm(residual[self.fork.reads].to(self.dtype)).float() @ files.readout().T
        return logits
