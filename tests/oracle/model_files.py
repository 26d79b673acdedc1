"""Reads a checkpoint's folder, one dequantized tensor at a time."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import formats
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig

PREFIXES = ("language_model.", "model.language_model.", "model.")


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


class ModelFiles:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.folder = folder
        self.device = device
        self.shards: dict[str, Any] = {}
        for path in sorted(folder.glob("*.safetensors")):
            shard = safe_open(path, framework="pt")
            names = shard.keys()
            self.shards.update(dict.fromkeys(names, shard))
        (self.prefix,) = (prefix for prefix in PREFIXES if f"{prefix}norm.weight" in self.shards)

    def json(self, name: str) -> Any:
        return json.loads((self.folder / name).read_bytes())

    def config(self, attention: str) -> Any:
        """The text model's. `attention` names one of transformers' implementations."""
        fields = self.json("config.json")
        return AutoConfig.for_model(**fields.get("text_config", fields) | {"attn_implementation": attention})

    def added_token(self, text: str) -> int:
        added = self.json("tokenizer.json")["added_tokens"]
        return next(int(token["id"]) for token in added if token["content"] == text)

    def named(self, name: str) -> Tensor:
        """A tensor as it is in its file, on the host."""
        tensor: Tensor = self.shards[name].get_tensor(name)
        return tensor

    def stored(self, name: str) -> Tensor:
        """The same by its name within the text model."""
        return self.named(self.prefix + name)

    def output_rows(self) -> Tensor:
        """The language model's head, as stored."""
        return self.named("lm_head.weight") if "lm_head.weight" in self.shards else self.stored("embed_tokens.weight")

    def weight(self, name: str) -> Weight:
        if f"{self.prefix}{name}_packed" in self.shards:
            # compressed-tensors' NVFP4, whose last scale divides.
            codes, scale, divisor = (
                self.stored(f"{name}_{part}").to(self.device) for part in ("packed", "scale", "global_scale")
            )
            return Weight(formats.decode_nvfp4(codes, scale), 1 / divisor, scale)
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
