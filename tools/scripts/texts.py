"""Seeded requests of a known length."""

import json
import random
import re
from pathlib import Path
from typing import Any


class Texts:
    """Draws on the words that are one token each in a model's vocabulary."""

    def __init__(self, model: Path, seed: int = 0) -> None:
        vocabulary = json.loads((model / "tokenizer.json").read_bytes())["model"]["vocab"]
        common = (token for token, index in vocabulary.items() if index < 30_000)
        self.vocabulary = [token[1:] for token in common if re.fullmatch("\u0120[a-z]{3,}", token)]
        self.random = random.Random(seed)

    def words(self, count: int) -> str:
        # The first has no space before it, which few words are one token without.
        return " ".join(["a", *self.random.choices(self.vocabulary, k=count - 1)])

    def question(self, kind: str) -> dict[str, Any]:
        question: dict[str, Any] = {"type": kind, "instructions": self.words(4)}
        criteria = [f"{self.words(2)} {index}" for index in range(self.random.randint(2, 4))]
        if kind != "noul":
            question["criteria"] = criteria if kind == "score" else dict.fromkeys(criteria)
        return question

    def plain(self, state_tokens: int) -> dict[str, Any]:
        """One question, so that only the state's length varies."""
        return {"state": self.words(state_tokens), "questions": {"q": self.question("noul")}}

    def varied(self, state_tokens: int, questions: int) -> dict[str, Any]:
        kinds = self.random.choices(["noul", "choice", "score"], k=questions)
        asked = {f"q{index}": self.question(kind) for index, kind in enumerate(kinds)}
        return {"state": self.words(state_tokens), "questions": asked}


def encode(request: dict[str, Any], **more: Any) -> bytes:
    return json.dumps(request | more).encode()
