"""OpenAI's Python package, on /v1/decisions."""

import openai
import pytest
from live import OVERLONG_STATE, REQUEST, example

PREDICATE = {"type": "predicate", "instructions": "Is the gate shut?"}
# REQUEST's questions, in the other spelling.
QUESTIONS = [
    PREDICATE,
    {
        "type": "choice",
        "name": "trade",
        "instructions": "Who?",
        "choices": [{"value": "smith", "description": "Iron"}, {"value": "joiner"}],
    },
    {"type": "score", "instructions": "How soon?", "levels": [{"label": each} for each in ("Later", "Soon", "Now")]},
]


def decide(server, api_key="local", **call):
    # Unless told so, the package takes a response of any shape.
    client = openai.OpenAI(api_key=api_key, base_url=f"{server.url}/v1", _strict_response_validation=True)
    with client:
        return client.decisions.create(**{"model": "jev-latest", "input": "Ajar.", "questions": [PREDICATE], **call})


def choice(*values):
    return {"type": "choice", "instructions": "Which?", "choices": [{"value": value} for value in values]}


def test_the_documented_example_runs(server, capsys):
    exec(example("OpenAI", server), {})
    assert 0 < float(capsys.readouterr().out) < 1


def test_it_gets_the_numbers_of_system_one(server):
    decision, plain = decide(server, input=REQUEST["state"], questions=QUESTIONS), server.answer(REQUEST)
    shut, trade, hurry = decision.answers
    expected = plain["answers"]
    assert [each.name for each in decision.answers] == [None, "trade", None]
    assert shut.probability == expected["shut"]["noul"]
    assert (trade.choice, trade.confidence) == (expected["trade"]["choice"], expected["trade"]["confidence"])
    assert [(each.value, each.probability) for each in trade.probabilities] == [
        *expected["trade"]["probabilities"].items()
    ]
    assert (hurry.score, hurry.confidence) == (expected["hurry"]["score"], expected["hurry"]["confidence"])
    assert [(each.value, each.label) for each in hurry.probabilities] == [(0, "Later"), (1, "Soon"), (2, "Now")]
    assert [each.probability for each in hurry.probabilities] == [*expected["hurry"]["probabilities"].values()]
    assert decision.model == plain["model"]
    assert decision.usage.input_tokens == decision.usage.total_tokens == plain["usage"]["input_tokens"]


def test_a_boolean_and_its_spelling_are_two_choices(server):
    [answer] = decide(server, questions=[choice(True, "true", False, "10")]).answers
    assert [each.value for each in answer.probabilities] == [True, "true", False, "10"]
    assert answer.choice == max(answer.probabilities, key=lambda each: each.probability).value


def test_the_hosted_services_options_change_nothing(server):
    options = {"prompt_cache_key": "a", "prompt_cache_options": {"mode": "explicit"}, "safety_identifier": "b"}
    assert decide(server, **options).answers == decide(server).answers


def text(words):
    return [{"type": "input_text", "text": words}]


def with_input(*items):
    return {"input": list(items)}


def with_question(**fields):
    return {"questions": [{**PREDICATE, **fields}]}


PLACES = {
    "user": lambda word: with_input({"role": "user", "content": word}),
    "system": lambda word: with_input({"role": "system", "content": text(word)}, {"role": "user", "content": "a"}),
    "developer": lambda word: with_input({"type": "message", "role": "developer", "content": word}),
    "assistant": lambda word: with_input({"role": "assistant", "content": [{"type": "output_text", "text": word}]}),
    "refusal": lambda word: with_input({"role": "assistant", "content": [{"type": "refusal", "refusal": word}]}),
    "second part": lambda word: with_input({"role": "user", "content": text("a") + text(word)}),
    "json": lambda word: with_input({"role": "user", "content": [{"type": "input_json", "data": {"gate": word}}]}),
    "call": lambda word: with_input({"type": "function_call", "call_id": "c", "name": "look", "arguments": word}),
    "output": lambda word: with_input({"type": "custom_tool_call_output", "call_id": "c", "output": text(word)}),
    "instructions": lambda word: with_question(instructions=text(word)),
    "json instructions": lambda word: with_question(instructions=[{"type": "input_json", "data": [{"ask": word}]}]),
    "choice": lambda word: with_question(type="choice", choices=[{"value": True, "description": word}, {"value": "b"}]),
    "level": lambda word: with_question(type="score", levels=[{"label": "a", "description": word}, {"label": "b"}]),
}


@pytest.mark.parametrize("place", PLACES)
def test_text_in_every_place_reaches_the_model(server, place):
    assert decide(server, **PLACES[place]("open")).answers != decide(server, **PLACES[place]("shut")).answers


IMAGE = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        (with_input({"role": "user", "content": text("a") + IMAGE}), 422, "not a PNG"),
        (with_input({"type": "function_call_output", "call_id": "c", "output": IMAGE}), 422, "not a PNG"),
        (with_question(instructions=IMAGE), 422, "or the state"),
        (with_question(type="noul"), 422, "predicate"),
        ({"questions": []}, 422, "not 0"),
        ({"questions": [choice("a", "a")]}, 422, "choices"),
        ({"questions": [choice("a", 1)]}, 422, "choices"),
        ({"model": "absent"}, 422, "tiny-d3-ultra-nvfp4"),
        ({"input": OVERLONG_STATE}, 400, "32768"),
    ],
)
def test_a_refusal_is_readable(server, call, status, words):
    with pytest.raises(openai.APIStatusError, match=words) as caught:
        decide(server, **call)
    assert caught.value.status_code == status and caught.value.request_id


def test_keys_and_aliases(server, guarded):
    with pytest.raises(openai.AuthenticationError, match="key"):
        decide(guarded)
    assert decide(guarded, "first-key", model="house-model").answers == decide(server).answers


def test_knowledge_by_name_equals_knowledge_by_text(server, handbook):
    named, given = (
        decide(server, extra_body=each) for each in ({"knowledge_name": "handbook"}, {"knowledge": handbook})
    )
    assert named.answers == given.answers != decide(server).answers
