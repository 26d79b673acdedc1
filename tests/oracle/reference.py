"""A request's probabilities from transformers in FP32. Each prompt runs whole: nothing is shared or forked."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import masks
import torch
import vision
from model_files import ModelFiles
from prompts import Json, Prompt
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoModel


def text_model(config: Any, device: str, tensors: Callable[[list[str]], list[Tensor]]) -> Any:
    """transformers' model around the tensors that are given for its names."""
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    names = list(model.state_dict())
    model.load_state_dict(dict(zip(names, tensors(names), strict=True)), assign=True)
    model.rotary_emb = type(model.rotary_emb)(config).to(device)
    return model.eval()


class Reference(ABC):
    """What a family puts around the backbone. `device` and `dtype` are those of the states that `read` is given."""

    mode = "causal"

    def __init__(self, folder: Path, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        self.files, self.device, self.dtype = ModelFiles(folder, device), device, dtype

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.files.folder / "tokenizer.json"))

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return tokens

    def rows_of(self, labels: list[str]) -> Tensor:
        """The language model's head at labels that are one token each."""
        tokens = [token for (token,) in map(self.encode, labels)]
        return self.files.output_rows()[tokens].to(self.device).float()

    @abstractmethod
    def prompts(self, request: Json) -> list[Prompt]: ...

    @abstractmethod
    def read(self, prompt: Prompt, hidden: Tensor) -> list[Tensor]:
        """The logits of each of the prompt's questions, from the backbone's `[rows, hidden]`."""

    @abstractmethod
    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        """Probabilities in the request's order, and for a noul of no and then yes."""

    @functools.cached_property
    def model(self) -> Any:
        def exact(names: list[str]) -> list[Tensor]:
            return [self.files.weight(name).under("exact") for name in names]

        return text_model(self.files.config("sdpa"), self.device, exact)

    def use_bf16(self) -> None:
        """Has the backbone compute as transformers does when it loads the model in BF16."""

        def rounded(names: list[str]) -> list[Tensor]:
            return [self.files.weight(name).under("exact").bfloat16() for name in names]

        self.model = text_model(self.files.config("sdpa"), self.device, rounded)

    @functools.cached_property
    def whole_model(self) -> Any:
        return vision.with_tower(self.files, self.model)

    @torch.inference_mode()
    def hidden(self, prompt: Prompt, images: Sequence[Any] = ()) -> Tensor:
        """The backbone's `[rows, hidden]`."""
        by_layer_type = None
        if self.mode != "causal":
            visible = masks.visible(self.mode, prompt.state_rows, len(prompt.tokens))
            pack_rows = prompt.pack_rows if self.mode == "prefix_bidir" else 0
            mask = masks.additive(masks.with_pack(visible, pack_rows).unsqueeze(0), self.model.dtype)
            by_layer_type = {"full_attention": mask, "linear_attention": None}
        tokens = torch.tensor([prompt.tokens])
        model, inputs = self.model, {}
        if images:
            model, inputs = self.whole_model, dict(vision.processed(list(images)))
            kinds = (tokens == model.config.image_token_id).int()
            grids = inputs["image_grid_thw"]
            inputs["position_ids"], _ = model.get_rope_index(tokens, mm_token_type_ids=kinds, image_grid_thw=grids)
        hidden: Tensor = model(tokens, attention_mask=by_layer_type, use_cache=False, **inputs).last_hidden_state[0]
        return hidden.to(self.dtype)

    @torch.inference_mode()
    def logits(self, prompt: Prompt, images: Sequence[Any] = ()) -> list[Tensor]:
        return self.read(prompt, self.hidden(prompt, images))

    def answers(self, request: Json, logits: list[Tensor]) -> list[list[float]]:
        pairs = zip(request["questions"].values(), logits, strict=True)
        return [self.answer(request, question, each.double()).tolist() for question, each in pairs]

    def probabilities(self, request: Json) -> list[list[float]]:
        images = vision.images_of(request)
        return self.answers(request, [each for prompt in self.prompts(request) for each in self.logits(prompt, images)])
