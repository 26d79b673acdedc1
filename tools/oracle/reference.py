"""A request's probabilities from transformers in FP32. Each prompt runs whole: nothing is shared or forked."""

import itertools
import string
from pathlib import Path

import masks
import torch
from d3_files import D3Files
from prompts import NO_THINKING, Json, Prompt, prompts
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoTokenizer, LlamaForCausalLM
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5TextModel


class D3:
    def __init__(self, folder: Path) -> None:
        files = D3Files(folder)
        self.decision = files.decision
        self.mode: str = files.decision.get("attention_mode", "causal")
        self.readout = files.readout()
        self.tokenizer: Tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        self.model = Qwen3_5TextModel(files.config("eager")).float().eval()
        weights = files.weights(self.model.state_dict())
        self.model.load_state_dict({name: weight.under("exact") for name, weight in weights.items()})

    def prompts(self, request: Json) -> list[Prompt]:
        has_header = self.decision.get("prompt_layout") == "header-v1"
        return prompts(request, self.tokenizer, self.decision["codes"], has_header, NO_THINKING)

    def temperature(self, questions: int) -> float:
        table = self.decision.get("temperature_by_questions")
        if table is None:
            return float(self.decision.get("temperature", 1.0))
        return float(table["temperature"][sum(questions > most for most in table["max_questions"])])

    @torch.inference_mode()
    def logits(self, prompt: Prompt) -> Tensor:
        visible = masks.visible(self.mode, prompt.state_rows, len(prompt.tokens))
        pack_rows = prompt.pack_rows if self.mode == "prefix_bidir" else 0
        mask = masks.additive(masks.with_pack(visible, pack_rows).unsqueeze(0))
        by_layer_type = {"full_attention": mask, "linear_attention": None}
        output = self.model(torch.tensor([prompt.tokens]), attention_mask=by_layer_type, use_cache=False)
        return torch.mv(self.readout[: prompt.options], output.last_hidden_state[0, -1])


class Chat:
    """A Llama chat model, read at the first 255 codes that are single tokens."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.model = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        letters = string.ascii_uppercase
        spellings = [*letters, *map("".join, itertools.product(letters, repeat=2))]
        encoded = {code: self.tokenizer.encode(code, add_special_tokens=False).ids for code in spellings}
        self.codes = [code for code, tokens in encoded.items() if len(tokens) == 1][:255]
        self.readout = self.model.lm_head.weight.detach()[[encoded[code][0] for code in self.codes]]

    def prompts(self, request: Json) -> list[Prompt]:
        return prompts(request, self.tokenizer, self.codes, has_header=False, ending="")

    def temperature(self, questions: int) -> float:
        return 1.0

    @torch.inference_mode()
    def logits(self, prompt: Prompt) -> Tensor:
        output = self.model.model(torch.tensor([prompt.tokens]), use_cache=False)
        return torch.mv(self.readout[: prompt.options], output.last_hidden_state[0, -1])


def probabilities(reference: D3 | Chat, request: Json) -> list[list[float]]:
    """Each question's options, in the request's order."""
    temperature = reference.temperature(len(request["questions"]))
    return [
        (reference.logits(prompt).double() / temperature).softmax(0).tolist() for prompt in reference.prompts(request)
    ]
