"""Each family's prompts, readout and temperatures."""

import functools
import itertools
import re
import string
from types import SimpleNamespace
from typing import Any

import makers
import torch
import vision
from prompts import NO_THINKING, Json, Prompt, prompts
from reference import Reference
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers import Qwen2Tokenizer


def split_as_qwen2(reference: Reference) -> Tokenizer:
    """transformers 5.17 puts Qwen2's split pattern in place of the file's."""
    tokenizer = Tokenizer.from_file(str(reference.files.folder / "tokenizer.json"))
    tokenizer.pre_tokenizer = Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    return tokenizer


class ReadAtTheEnd(Reference):
    """A prompt for each question, whose last row gives a logit for each row of `readout`."""

    readout: Tensor

    def read(self, prompt: Prompt, hidden: Tensor) -> list[Tensor]:
        return [torch.mv(self.readout[: prompt.options[0]], hidden[-1].float())]


class D3(ReadAtTheEnd):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.decision = self.files.json("decision_config.json")
        self.mode = self.decision.get("attention_mode", "causal")
        self.readout = self.files.readout()
        self.tokenizer = split_as_qwen2(self)

    def prompts(self, request: Json) -> list[Prompt]:
        has_header = self.decision.get("prompt_layout") == "header-v1"
        images = vision.expanded(vision.IMAGE * len(request.get("images", [])), request)
        return prompts(request, self.tokenizer, self.decision["codes"], has_header, NO_THINKING, images)

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        temperature = self.decision.get("temperature", 1.0)
        if table := self.decision.get("temperature_by_questions"):
            temperature = table["temperature"][sum(len(request["questions"]) > most for most in table["max_questions"])]
        return torch.softmax(logits / temperature, 0)


class Chat(ReadAtTheEnd):
    """An instruct model, read at the first 255 codes that are single tokens."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        letters = string.ascii_uppercase
        spellings = [*letters, *map("".join, itertools.product(letters, repeat=2))]
        self.codes = [code for code in spellings if len(self.encode(code)) == 1][:255]
        self.readout = self.rows_of(self.codes)
        self.ending = "" if self.files.json("config.json")["model_type"] == "llama" else NO_THINKING

    def prompts(self, request: Json) -> list[Prompt]:
        return prompts(request, self.tokenizer, self.codes, has_header=False, ending=self.ending)

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        return logits.softmax(0)


class H2oLightning(ReadAtTheEnd):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.maker = makers.h2o_lightning()
        # The maker's server has one. hunch has it only with --noul-floor.
        self.has_floor = False
        self.serving = self.files.json("serve_config.json")
        if "two_way" in self.serving and self.serving["two_way"].get("default", "bidirectional") == "bidirectional":
            self.mode = "noncausal_full_attention"
        self.tokenizer = split_as_qwen2(self)
        self.readout = self.rows_of([f" {label}" for label in self.serving["labels"]])

    def prompts(self, request: Json) -> list[Prompt]:
        settings = self.maker.PromptSettings.from_config(self.serving["prompt"])
        state = self.maker.render_state(request["state"], settings.state_compact)
        spelled = []
        for question in request["questions"].values():
            typed = getattr(self.maker, question["type"].capitalize()).model_construct(**question)
            text, names = self.maker.render(
                state, typed, self.serving["labels"], settings, len(request.get("images", []))
            )
            spelled.append(Prompt(self.encode(vision.expanded(text, request)), [len(names)]))
        return spelled

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        settings = self.serving | (self.serving.get("two_way", {}) if self.mode != "causal" else {})
        temperature = (settings["image"] if request.get("images") else settings)["temperature"]
        floor = settings.get("noul_floor", 0) if self.has_floor else 0
        found = torch.softmax(
            logits / (temperature[question["type"]] if isinstance(temperature, dict) else temperature), 0
        )
        if question["type"] != "noul":
            return found
        yes = found[0].item()
        if max(yes, 1 - yes) < floor:
            yes = floor if yes >= 0.5 else 1 - floor
        return torch.tensor([1 - yes, yes], dtype=torch.float64)


class InternDecision(Reference):
    # The most questions that the maker takes. hunch asks each such group on its own.
    group = 16

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.maker = makers.intern_decision()
        self.readout = self.rows_of(list(self.maker.ANSWER_SYMBOLS))
        script = (self.files.folder / "inference.py").read_text()
        (self.temperature,) = map(float, re.findall(r"^DEFAULT_TEMPERATURE = (\S+)", script, re.MULTILINE))

    def prompts(self, request: Json) -> list[Prompt]:
        questions, (marker,) = list(request["questions"].items()), self.encode(self.maker.DECISION_TOKEN)
        spelled = []
        for start in range(0, len(questions), self.group):
            asked = {"state": request["state"], "questions": dict(questions[start : start + self.group])}
            compiled = self.maker.compile_row(self.maker.validate_request(asked))
            # Qwen3.5's chat template, which numbers the pictures.
            pictures = (f"Picture {number + 1}: {vision.IMAGE}" for number in range(len(request.get("images", []))))
            compiled.messages[1]["content"] = (
                vision.expanded("".join(pictures), request) + compiled.messages[1]["content"]
            )
            turns = (
                f"<|im_start|>{turn['role']}\n{NO_THINKING * (turn['role'] == 'assistant')}{turn['content'].strip()}"
                for turn in compiled.messages
            )
            tokens = self.encode("".join(f"{turn}<|im_end|>\n" for turn in turns))
            reads = [row - 1 for row, token in enumerate(tokens) if token == marker]
            spelled.append(Prompt(tokens, [len(symbols) for symbols in compiled.symbols.values()], reads=reads))
        return spelled

    def read(self, prompt: Prompt, hidden: Tensor) -> list[Tensor]:
        pairs = zip(prompt.options, prompt.reads, strict=True)
        return [torch.mv(self.readout[:options], hidden[row].float()) for options, row in pairs]

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        return (logits / self.temperature).softmax(0)


class PplxDecider(Reference):
    """v1.2 under a port of its maker's code. No package has v1.3's, so that is spelled here, from the port's parts."""

    # The most tokens of a sequence, as --max-context gives it.
    limit = 32_768

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.maker = makers.pplx_decider()
        self.decision = self.files.json("decision_config.json")
        self.joint = self.files.json("joint_config.json")
        self.mode = self.decision["attention_mode"]
        self.readout = self.files.readout()
        # The named special tokens of the maker's tokenizer_config.json.
        named = "im_end endoftext vision_start vision_end image_pad video_pad audio_start audio_end audio_pad"
        self.escaped = [f"<|{name}|>" for name in named.split()]
        self.escaped += [self.joint[key] for key in ("marker", "separator") if key in self.joint]

    def numbered(self, request: Json, questions: list[Any]) -> str:
        images = len(request.get("images", []))
        text: str = self.maker.render(request["state"], questions, self.decision["codes"], self.escaped, images)
        return text

    def alone(self, request: Json, question: Any) -> str:
        def shown(value: object) -> str:
            return str(self.maker.escape(value, self.escaped))

        options = zip(self.decision["codes"], self.maker.options(question)[1], strict=False)
        return (
            f"<|im_start|>system\n{self.maker.SYSTEM.replace('numbered ', '')}<|im_end|>\n<|im_start|>user\n"
            f"{vision.IMAGE * len(request.get('images', []))}State:\n{shown(request['state'])}{self.joint['separator']}"
            f"Question:\n{shown(question.instructions or self.maker.DEFAULT_INSTRUCTIONS)}\nOptions:\n"
            + "\n".join(f"{code}: {shown(option)}" for code, option in options)
            + str(self.joint["marker"])
        )

    def prompts(self, request: Json) -> list[Prompt]:
        (marker,) = self.encode(self.joint["marker"])

        def sequence(questions: list[Any]) -> Prompt:
            is_numbered = self.joint["version"] == 3
            text = self.numbered(request, questions) if is_numbered else self.alone(request, *questions)
            tokens = self.encode(vision.expanded(text, request))
            reads = [row for row, token in enumerate(tokens) if token == marker]
            return Prompt(tokens, [len(self.maker.options(question)[0]) for question in questions], reads=reads)

        asked = [each for each in request["questions"].values() if each["type"] != "score" or len(each["criteria"]) > 1]
        typed = [getattr(self.maker, each["type"].capitalize()).model_construct(**each) for each in asked]
        if self.joint["version"] == 4 or not typed:
            return [sequence([question]) for question in typed]
        return [prompt for _, prompt in self.maker.plan(typed, sequence, lambda each: len(each.tokens), self.limit)]

    def read(self, prompt: Prompt, hidden: Tensor) -> list[Tensor]:
        pairs = zip(prompt.options, prompt.reads, strict=True)
        return [torch.mv(self.readout[:options], hidden[row].float()) for options, row in pairs]

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        return torch.softmax(logits / self.decision["temperature"], 0)


class Clef(Reference):
    is_tern = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.maker = makers.joint_schema(self.is_tern)

    @functools.cached_property
    def output_rows(self) -> Tensor:
        return self.files.output_rows().to(self.device, self.dtype)

    def stored_head(self) -> tuple[Json, dict[str, Tensor]]:
        return self.files.json("joint_head_config.json"), load_file(self.files.folder / "joint_head.safetensors")

    @functools.cached_property
    def head(self) -> Any:
        sizes, tensors = self.stored_head()
        with torch.device("meta"):
            head = self.maker.JointSchemaHead(**sizes)
        head.load_state_dict(tensors, assign=True)
        return head.to(self.device, self.dtype).eval()

    def prompts(self, request: Json) -> list[Prompt]:
        def tokenize(text: str, add_special_tokens: bool) -> SimpleNamespace:
            return SimpleNamespace(input_ids=self.encode(text))

        def process(text: list[str], **_: Any) -> Json:
            return {"input_ids": torch.tensor([self.encode(vision.expanded(text[0], request))])}

        # With no limit, since the maker would cut the state.
        record = self.maker.encode_record(tokenize, request, max_length=2**31, processor=process)
        return [Prompt(list(record.input_ids), [len(each.option_ids) for each in record.questions], reads=record)]

    def read(self, prompt: Prompt, hidden: Tensor) -> list[Tensor]:
        # The head only counts the mask's ones. On the host, that does not wait for a GPU.
        tokens, mask = torch.tensor([prompt.tokens], device=self.device), torch.ones(1, len(hidden))
        logits: list[Tensor] = self.head(hidden.unsqueeze(0), tokens, mask, [prompt.reads], self.output_rows)[0]
        return logits

    def answer(self, request: Json, question: Json, logits: Tensor) -> Tensor:
        listed = [name for name, _ in self.maker.question_options(question)]
        wanted = {"noul": ["false", "true"], "score": listed}.get(question["type"]) or question["criteria"]
        return logits.softmax(0)[[listed.index(name) for name in wanted]]


class Tern(Clef):
    is_tern = True

    def stored_head(self) -> tuple[Json, dict[str, Tensor]]:
        config = self.files.json("config.json")
        tensors = load_file(self.files.folder / config["clef_head_file"])
        return config["clef_head"], {name.removeprefix("pooler.head."): each for name, each in tensors.items()}


# By their names in /v1/info.
FAMILIES: dict[str, type[Reference]] = {
    "d3": D3,
    "chat": Chat,
    "h2o-lightning": H2oLightning,
    "intern-decision": InternDecision,
    "clef": Clef,
    "tern": Tern,
    "pplx-decider": PplxDecider,
}
