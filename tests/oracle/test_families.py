"""Each family's tiny checkpoint, through `hunch ask` on the CPU, against transformers under the maker's own code."""

import dataclasses
import functools
import json
import subprocess

import pytest
import samples
import torch
from families import FAMILIES
from samples import LONG, MANY, SINGLE, TICKET

TOLERANCE = 0.002
FULL = "noncausal_full_attention"
# Its model, family, flags, mask and requests.
CASES = {
    "d3-edge": ("d3-edge", "d3", (), FULL, [TICKET, SINGLE]),
    "d3-turbo": ("d3-turbo", "d3", (), "prefix_bidir", [TICKET, SINGLE]),
    "intern": ("intern-decision-4b", "intern-decision", (), "causal", [TICKET, SINGLE, LONG, MANY]),
    "h2o": ("h2o-lightning-4b", "h2o-lightning", (), FULL, [TICKET, SINGLE, LONG]),
    "h2o-causal": ("h2o-lightning-4b", "h2o-lightning", ("--attention-mode", "causal"), "causal", [TICKET, SINGLE]),
    "h2o-v1.2.1": ("h2o-lightning-4b-v1.2.1", "h2o-lightning", (), "causal", [TICKET, SINGLE, LONG]),
    "h2o-floor": ("h2o-lightning-4b-v1.2.1", "h2o-lightning", ("--noul-floor", "0.801"), "causal", [TICKET, LONG]),
    "clef": ("clef-flash", "clef", (), "causal", [TICKET, SINGLE, LONG, MANY]),
    "tern": ("tern-35b-a3b", "tern", (), "causal", [TICKET, SINGLE, LONG, MANY]),
    "pplx-v1.2": ("pplx-decider-flash-v1.2", "pplx-decider", (), FULL, [TICKET, SINGLE, LONG]),
    "pplx-v1.2-split": ("pplx-decider-flash-v1.2", "pplx-decider", ("--max-context", "400"), FULL, [TICKET, MANY]),
    "pplx-v1.3": ("pplx-decider-flash-v1.3", "pplx-decider", (), FULL, [TICKET, SINGLE]),
    "d3-packed": ("d3-ultra-nvfp4-vllm-sr", "d3", (), "prefix_bidir", [TICKET]),
    "chat": ("qwen3.5-4b", "chat", (), "causal", [TICKET, SINGLE]),
}


@pytest.fixture(scope="module")
def answered(hunch, tiny):
    """Gives hunch's probabilities for each of a case's requests."""

    @functools.cache
    def ask(case):
        like, _, flags, _, requests = CASES[case]
        command = [hunch, "ask", "--model", tiny(like), *flags]
        run = subprocess.run(command, input=json.dumps(requests), stdout=subprocess.PIPE, text=True, check=True)
        return [samples.probabilities_of(json.loads(line)) for line in run.stdout.splitlines()]

    return ask


@pytest.fixture
def reference(tiny, case):
    like, family, flags, mode, _ = CASES[case]
    reference = FAMILIES[family](tiny(like))
    assert flags or reference.mode == mode
    reference.mode = mode
    if "--noul-floor" in flags:
        reference.has_floor = True
    if "--max-context" in flags:
        reference.limit = int(flags[-1])
    return reference


@pytest.fixture
def difference(reference, answered, case):
    def on(request):
        ours = answered(case)[CASES[case][-1].index(request)]
        difference = samples.largest_difference(ours, reference.probabilities(request))
        print(f"largest difference {difference:.1e}")
        return difference

    return on


@pytest.mark.parametrize("case", CASES)
def test_the_probabilities_agree(answered, difference, case):
    assert max(map(difference, CASES[case][-1])) <= TOLERANCE
    # Saturated answers would agree whatever the logits were.
    unsure = [max(question) < 0.95 for request in answered(case) for question in request]
    assert sum(unsure) > len(unsure) / 2


@pytest.mark.parametrize("case", ["h2o-floor"])
def test_leaving_out_the_floor_fails(reference, difference):
    reference.serving["noul_floor"] = 0
    assert difference(LONG) > TOLERANCE


def test_the_tiny_edge_has_irregular_layers(tiny):
    kinds = FAMILIES["d3"](tiny("d3-edge")).files.config("sdpa").layer_types
    attends = [index for index, kind in enumerate(kinds) if kind == "full_attention"]
    every = attends[0] + 1
    assert attends != list(range(every - 1, len(kinds), every))


@pytest.mark.parametrize("case", CASES)
def test_the_wrong_mask_fails(reference, difference, case):
    reference.mode = FULL if reference.mode == "causal" else "causal"
    assert difference(TICKET) > TOLERANCE


def change_reads(monkeypatch, reference, change):
    spell = reference.prompts

    def prompts(request):
        return [dataclasses.replace(prompt, reads=change(prompt.reads)) for prompt in spell(request)]

    monkeypatch.setattr(reference, "prompts", prompts)


@pytest.mark.parametrize("case", ["intern"])
def test_reading_at_the_marker_or_other_groups_fails(reference, difference, monkeypatch):
    reference.group = 15
    assert difference(MANY) > TOLERANCE
    change_reads(monkeypatch, reference, lambda rows: [row + 1 for row in rows])
    assert difference(TICKET) > TOLERANCE


@pytest.mark.parametrize("case", ["pplx-v1.2-split"])
def test_one_sequence_in_place_of_the_halves_fails(reference, difference):
    assert [len(prompt.reads) for prompt in reference.prompts(MANY)] == [9, 9]
    reference.limit = 10_000
    assert difference(MANY) > TOLERANCE


@pytest.mark.parametrize("case", ["pplx-v1.2", "pplx-v1.3"])
def test_reading_before_the_marker_fails(reference, difference, monkeypatch):
    change_reads(monkeypatch, reference, lambda rows: [row - 1 for row in rows])
    assert difference(TICKET) > TOLERANCE


WRONG_FIELDS = {
    "a question is a token short": lambda field: {
        "question_span": (field.question_span[0], field.question_span[1] - 1)
    },
    "a question starts a token early": lambda field: {
        "question_span": (field.question_span[0] - 1, field.question_span[1])
    },
    "an option has its line feed": lambda field: {"option_spans": [(a, b + 1) for a, b in field.option_spans]},
    "the types are exchanged": lambda field: {"question_type": (field.question_type + 1) % 3},
}


@pytest.mark.parametrize("wrong", WRONG_FIELDS)
@pytest.mark.parametrize("case", ["clef", "tern"])
def test_a_wrong_span_fails(reference, difference, monkeypatch, wrong):
    def change(record):
        fields = [dataclasses.replace(field, **WRONG_FIELDS[wrong](field)) for field in record.questions]
        return dataclasses.replace(record, questions=fields)

    change_reads(monkeypatch, reference, change)
    assert difference(TICKET) > TOLERANCE


@pytest.mark.parametrize("case", ["clef", "tern"])
def test_the_embedding_in_place_of_the_output_rows_fails(reference, difference):
    reference.output_rows = reference.model.embed_tokens.weight
    assert difference(TICKET) > TOLERANCE


@pytest.mark.parametrize("wrong", ["one expert fewer", "no gate on the shared expert"])
@pytest.mark.parametrize("case", ["tern"])
def test_wrong_routing_fails(reference, difference, wrong):
    for layer in reference.model.layers:
        if wrong == "one expert fewer":
            layer.mlp.gate.top_k -= 1
        else:
            layer.mlp.shared_expert_gate.register_forward_hook(lambda _, __, gate: torch.full_like(gate, torch.inf))
    assert difference(TICKET) > TOLERANCE
