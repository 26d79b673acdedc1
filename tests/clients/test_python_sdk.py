"""TypeSafe's Python SDK."""

import asyncio
import json
import time

import httpx2
import pytest
import typesafe_sdk as sdk
from live import NOUL, OVERLONG_STATE, REQUEST, SLOW_STATE, example

STATE = REQUEST["state"]
QUESTIONS = {
    "shut": sdk.Noul(instructions="Is the gate shut?"),
    "trade": sdk.Choice(instructions="Who?", criteria={"smith": "Iron", "joiner": None}),
    "hurry": sdk.Score(instructions="How soon?", criteria=["Later", "Soon", "Now"]),
}


def client(server, api_key="local", on_response=None, **options):
    if on_response:
        options["http_client"] = httpx2.Client(event_hooks={"response": [on_response]})
    return sdk.TypeSafeClient(api_key=api_key, base_url=server.url, **options)


def answers(response):
    return json.loads(response.model_dump_json())["answers"]


def test_the_documented_example_runs(server, capsys):
    exec(example("Python", server), {})
    assert 0 < float(capsys.readouterr().out) < 1


def test_it_reads_what_plain_http_gets(server):
    response, plain = client(server).system_one(STATE, QUESTIONS), server.answer(REQUEST)
    assert list(answers(response).items()) == list(plain["answers"].items())
    assert (response.model, response.usage.input_tokens) == (plain["model"], plain["usage"]["input_tokens"])
    assert response.request_id != client(server).system_one(STATE, {"q": NOUL}).request_id


def test_a_structured_level_comes_back_in_the_legend(server):
    levels = [{"band": "dry", "mm": 0}, ["damp", 2.5], "flooded"]
    response = client(server).system_one({"mm": 3}, {"wet": sdk.Score(criteria=levels)})
    assert list(response.answers["wet"].legend.values()) == levels


def test_a_long_body_goes_as_zstd(server):
    seen = []
    state = "Ворота скрипят. " * 36
    response = client(server, on_response=seen.append).system_one(state, {"q": NOUL})
    [request] = [each.request for each in seen]
    assert (request.headers["Content-Encoding"], request.content[:4]) == ("zstd", b"\x28\xb5\x2f\xfd")
    assert answers(response) == server.answer({"state": state, "questions": {"q": NOUL}})["answers"]


def test_concurrent_calls_each_get_their_own_answer(server):
    states = [f"Gate {number} swings." for number in range(8)]

    async def ask_all():
        async with sdk.AsyncTypeSafeClient(api_key="local", base_url=server.url) as shared:
            return await asyncio.gather(*(shared.system_one(state, {"q": NOUL}) for state in states))

    together = [response.answers["q"].noul for response in asyncio.run(ask_all())]
    assert together == [client(server).system_one(state, {"q": NOUL}).answers["q"].noul for state in states]
    assert len(set(together)) == len(states)


def test_every_listed_name_is_answered_and_no_other(guarded):
    keyed = client(guarded, "first-key")
    names = [model.name for model in keyed.models.list().models]
    assert sorted(names) == ["acme/judge:v2", "house-model", "jev-latest", "tiny-d3-ultra-nvfp4"]
    assert {keyed.system_one(STATE, {"q": NOUL}, model=name).model for name in names} == {"tiny-d3-ultra-nvfp4"}
    with pytest.raises(sdk.TypeSafeUnprocessableEntityError, match="tiny-d3-ultra-nvfp4"):
        keyed.system_one(STATE, {"q": NOUL}, model="house")


@pytest.mark.parametrize("key", ["first-key", "second-key"])
def test_each_key_is_accepted(guarded, key):
    assert 0 < client(guarded, key).system_one(STATE, {"q": NOUL}).answers["q"].noul < 1


@pytest.mark.parametrize("key", ["local", "first-ke", "first-key2", "FIRST-KEY", "first-key,second-key"])
def test_a_wrong_key_is_refused_once(guarded, key):
    seen = []
    with pytest.raises(sdk.TypeSafeAuthenticationError, match="key"):
        client(guarded, key, seen.append).system_one(STATE, QUESTIONS)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ({"state": OVERLONG_STATE}, sdk.TypeSafeBadRequestError, "32768"),
        ({"questions": {"q": sdk.Score(criteria=list("abcdefghijk"))}}, sdk.TypeSafeUnprocessableEntityError, "10"),
        ({"extra_body": {"knowledge_name": "absent"}}, sdk.TypeSafeUnprocessableEntityError, "knowledge_name"),
        (
            {"state": "See <pic>", "assets": {"<pic>": sdk.Image(data=b"\x89PNG\r\n\x1a\n")}},
            sdk.TypeSafeUnprocessableEntityError,
            "cut short",
        ),
    ],
)
def test_a_refusal_is_readable_and_not_retried(server, call, error, words):
    seen = []
    with pytest.raises(error, match=words):
        client(server, on_response=seen.append).system_one(**{"state": STATE, "questions": QUESTIONS, **call})
    assert len(seen) == 1


def test_knowledge_by_name_equals_knowledge_by_text(server, handbook):
    def ask(**extra):
        return answers(client(server).system_one(STATE, QUESTIONS, extra_body=extra))

    assert ask(knowledge_name="handbook") == ask(knowledge=handbook) != ask()


def test_a_529_is_retried_after_the_wait_that_it_names(narrow, blocker):
    seen = []

    def on_response(response):
        seen.append((response.status_code, time.monotonic()))
        blocker.close()

    patient = client(narrow, on_response=on_response, retry=sdk.RetryPolicy(max_retries=20, backoff_initial=0))
    assert answers(patient.system_one(STATE, QUESTIONS)) == narrow.answer(REQUEST)["answers"]
    assert (seen[0][0], seen[-1][0]) == (529, 200)
    assert seen[1][1] - seen[0][1] >= 1


def test_a_call_that_timed_out_gives_up_its_place(serve):
    server = serve("--max-queue", "1", like="d3-lite")
    with pytest.raises(sdk.TypeSafeAPITimeoutError):
        client(server, timeout=0.2, retry=sdk.RetryPolicy(max_retries=0)).system_one(SLOW_STATE, QUESTIONS)
    patient = client(server, retry=sdk.RetryPolicy(max_retries=8))
    assert list(patient.system_one(STATE, QUESTIONS).answers) == list(QUESTIONS)
