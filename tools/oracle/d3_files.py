"""Reads a d3 checkpoint's folder, one dequantized tensor at a time."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import formats
from safetensors import safe_open
from torch import Tensor
from transformers.models.qwen3_5.configuration_qwen3_5 import Qwen3_5TextConfig


@dataclass
class Weight:
    """FP32 values whose last scale is kept apart."""

    values: Tensor
    scale: Tensor | None = None
    block_scales: Tensor | None = None

    @property
    def is_quantized(self) -> bool:
        return self.scale is not None

    def under(self, precision: str) -> Tensor:
        """The weight as that precision multiplies it. Only `w4a8`, in Hopper's way, rounds it again."""
        if self.scale is None:
            return self.values
        if precision == "w4a8" and self.block_scales is not None:
            return formats.widen(self.values, self.block_scales) * self.scale
        return self.values * self.scale


class D3Files:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.folder = folder
        self.device = device
        self.decision: dict[str, Any] = json.loads((folder / "decision_config.json").read_text())
        self.shards: dict[str, Any] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            shard = safe_open(path, framework="pt")
            names = shard.keys()
            self.shards.update(dict.fromkeys(names, shard))
        bare = "language_model.norm.weight" in self.shards
        self.prefix = "language_model." if bare else "model.language_model."

    def config(self, attention: str) -> Qwen3_5TextConfig:
        """`attention` names one of transformers' implementations."""
        fields = json.loads((self.folder / "config.json").read_text())["text_config"]
        return Qwen3_5TextConfig(**fields | {"attn_implementation": attention})

    def added_token(self, text: str) -> int:
        added = json.loads((self.folder / "tokenizer.json").read_bytes())["added_tokens"]
        return next(int(token["id"]) for token in added if token["content"] == text)

    def stored(self, name: str) -> Tensor:
        """A tensor of the text model as it is in the file, on the host."""
        tensor: Tensor = self.shards[self.prefix + name].get_tensor(self.prefix + name)
        return tensor

    def weight(self, name: str) -> Weight:
        values = self.stored(name).to(self.device)
        if f"{self.prefix}{name}_scale" not in self.shards:
            return Weight(values.float())
        scale = self.stored(f"{name}_scale").to(self.device)
        if f"{self.prefix}{name}_scale_2" not in self.shards:
            return Weight(values.float(), scale)
        return Weight(formats.decode_nvfp4(values, scale), self.stored(f"{name}_scale_2").to(self.device), scale)

    def weights(self, names: Iterable[str], inside: str = "") -> dict[str, Weight]:
        return {name: self.weight(inside + name) for name in names}

    def readout(self) -> Tensor:
        readout: Tensor = safe_open(self.folder / "readout.safetensors", framework="pt").get_tensor("weight")
        return readout.to(self.device).float()
