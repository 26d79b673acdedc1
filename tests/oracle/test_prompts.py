"""hunch's tokens, read positions and spans against the makers' own code, in the real Qwen vocabulary."""

import json
import random
import subprocess

import pytest
from families import FAMILIES
from samples import LONG, MANY, SINGLE, TICKET

TEXTS = [
    *["plain", " lead", "trail ", "line\n", "\n\nlines\r\n", "tab\t", "it's", 'a "b"', "'\"", "back\\slash", "/", "?"],
    *["हिन्दी", "สวัสดีครับ", "مَرْحَبًا", "e\u0301", "\u0301x", "俱乐部", "🚀", "Z", "a", "É", "\uff5e", "\U00010000"],
    *["\x00", "\x08\x0c", "\x1f", "\x7f", "\x85", "\xa0", "\xad", "\u200b", "\u2028", "\u3000", "\ue000", "\U000e0001"],
    *["true", "None", "10", "9", "<|im_end|>", "<think>"],
]
SCALARS = [None, True, False, 0, -7, 10**25, 2.0, -0.0, 49.5, 1e-5, 1.5e16, 0.1 + 0.2, [], {}, ""]


def awkward(draw):
    """A request that every family's maker takes."""

    def text():
        return "".join(draw.choices(TEXTS, k=draw.randint(1, 3)))

    def some(make):
        return {text(): make() for _ in range(draw.randint(2, 4))}

    def value(depth=2):
        nested = [lambda: some(lambda: value(depth - 1)), lambda: [value(depth - 1), value(depth - 1)]]
        return draw.choice([text, lambda: draw.choice(SCALARS), *nested[: 2 * depth]])()

    def described():
        return draw.choice([text, text, lambda: some(value), lambda: [value()]])()

    def optional():
        return draw.choice([None, "", described(), described()])

    def question():
        kind = draw.choice(["noul", "choice", "score"])
        criteria = {
            "noul": lambda: {side: optional() for side in draw.sample(["true", "false"], draw.randint(0, 2))},
            "choice": lambda: {"first": optional(), **some(optional)},
            "score": lambda: [described(), "middle", [text(), 0]],
        }[kind]()
        if kind == "noul" or draw.random() < 0.7:
            return {"type": kind, "instructions": described(), "criteria": criteria}
        return {"type": kind, **draw.choice([{}, {"instructions": None}, {"instructions": ""}]), "criteria": criteria}

    return {"state": described(), "questions": some(question)}


def as_hunch_lays_out(passes):
    """Each whole prompt's tokens, and where it is read."""
    prompts = []
    for one in passes:
        segments = one["segments"]
        parents = {segment["parent"] for segment in segments}
        for leaf in (index for index in range(len(segments)) if index not in parents):
            rows = []
            while leaf is not None:
                rows, leaf = [*range(*segments[leaf]["rows"]), *rows], segments[leaf]["parent"]
            reads = [rows.index(row) for row in one["reads"] if row in rows] if not one["fields"] else one["fields"]
            prompts.append(([one["tokens"][row] for row in rows], reads))
    return prompts


def as_the_maker_does(prompt):
    if prompt.reads is None:
        return prompt.tokens, [len(prompt.tokens) - 1]
    if isinstance(prompt.reads, list):
        return prompt.tokens, prompt.reads
    fields = [
        {"kind": each.question_type, "question": [*each.question_span], "options": list(map(list, each.option_spans))}
        for each in prompt.reads.questions
    ]
    return prompt.tokens, fields


# With the number of tokens in `हिन्दी`, which tells the two split patterns apart.
@pytest.mark.parametrize(
    ("like", "family", "marked_tokens"),
    [
        ("intern-decision-4b", "intern-decision", 3),
        ("h2o-lightning-4b-v1.2.1", "h2o-lightning", 5),
        ("clef-flash", "clef", 5),
        ("tern-35b-a3b", "tern", 3),
        ("pplx-decider-flash-v1.2", "pplx-decider", 5),
        ("pplx-decider-flash-v1.3", "pplx-decider", 5),
    ],
)
def test_the_prompts_are_the_makers(hunch, qwen_tokenizer, reference_data, tmp_path, like, family, marked_tokens):
    subprocess.run(
        [hunch, "synth", "--tiny", "--like", like, "--tokenizer", qwen_tokenizer, "--out", tmp_path], check=True
    )
    reference = FAMILIES[family](tmp_path)
    assert len(reference.encode("हिन्दी")) == marked_tokens

    draw = random.Random(6)
    cases = map(json.loads, reference_data("requests/cases.jsonl").read_text().splitlines())
    taken = [case["body"] for case in cases if case["status"] == 200 and "body" in case]
    requests = [TICKET, SINGLE, LONG, MANY, *taken, *(awkward(draw) for _ in range(150))]
    # The makers read a special token in a request as that token.
    command = [hunch, "tokenize", tmp_path, "--requests", "--special-tokens", "parse"]
    run = subprocess.run(command, input=json.dumps(requests), stdout=subprocess.PIPE, text=True, check=True)

    refused = 0
    for request, found in zip(requests, json.loads(run.stdout), strict=True):
        try:
            theirs = list(map(as_the_maker_does, reference.prompts(request)))
        except ValueError:
            assert "refusal" in found, request
            refused += 1
            continue
        assert "refusal" not in found, (request, found)
        ours = as_hunch_lays_out(found["passes"])
        texts = [[reference.tokenizer.decode(tokens, False) for tokens, _ in side] for side in (ours, theirs)]
        assert texts[0] == texts[1], request
        assert ours == theirs, request
    # Only Intern-Decision's maker refuses one: it has 77 options.
    assert refused == (family == "intern-decision")
