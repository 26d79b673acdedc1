"""POST /v1/systemone/count against what the same request then gets."""

import pytest
from live import NOUL, REQUEST
from test_images import PICTURE, metric, saved, url

COUNT = "/v1/systemone/count"
CONTEXT = 600


def count(server, body):
    reply = server.send("POST", COUNT, body)
    assert reply.status == 200, reply.body
    return reply.json


@pytest.mark.parametrize("like", ["d3-ultra-nvfp4", "d3-lite", "intern-decision-4b", "h2o-lightning-4b", "clef-flash"])
def test_a_state_is_fitted_to_the_token_with_no_pass(serve, like):
    server = serve("--max-context", str(CONTEXT), like=like)
    limits = server.send("GET", "/v1/limits").json

    def with_digits(digits):
        return {"state": "7" * digits, "knowledge": "Gates swing.", "questions": {"shut": NOUL, "open": NOUL}}

    before = metric(server, "hunch_passes_total")
    over = count(server, with_digits(5000))
    assert not over["fits"] and over["used"].keys() == over["limits"].keys()
    assert all(over["limits"][name] == limits[name] for name in over["limits"].keys() - {"max_state_tokens"})
    digits = 5000 - (over["used"]["per_question_context"] - CONTEXT)
    fitting, one_more = count(server, with_digits(digits)), count(server, with_digits(digits + 1))
    assert metric(server, "hunch_passes_total") == before

    assert (fitting["fits"], fitting["message"], one_more["fits"]) == (True, None, False)
    assert fitting["input_tokens"] == server.answer(with_digits(digits))["usage"]["input_tokens"]
    assert one_more["message"] == server.post(with_digits(digits + 1)).json["detail"]["message"]


def test_too_many_rows_do_not_fit(serve):
    server = serve("--max-context", str(CONTEXT), like="d3-lite")
    body = {"state": "7" * 50, "questions": {"shut": NOUL}}
    one = count(server, body)["input_tokens"]
    many = count(server, {**body, "questions": {str(name): NOUL for name in range(400)}})
    assert (many["fits"], many["input_tokens"], many["used"]["max_request_rows"]) == (False, 400 * one, 400 * one)


def test_a_state_that_is_refused_unread_is_counted_exactly_up_to_a_million_tokens(server):
    short, long = (count(server, {**REQUEST, "state": "7" * digits}) for digits in (10, 300_000))
    assert "at least" in server.post({**REQUEST, "state": "7" * 300_000}).json["detail"]["message"]
    assert long["input_tokens"] - short["input_tokens"] == 300_000 - 10
    for state in ["7" * 1_100_000, " " * 300_000]:
        assert server.send("POST", COUNT, {**REQUEST, "state": state}).json["detail"]["type"] == "max_tokens_exceeded"


def test_it_reads_a_request_as_the_route_that_answers_does(server, guarded, handbook):
    named = {**REQUEST, "knowledge_name": "handbook", "keep_alive": 1}
    reply = server.send("POST", COUNT, named)
    assert reply.json["input_tokens"] == server.answer(named)["usage"]["input_tokens"]
    assert reply.headers["X-Hunch-Ignored-Fields"] == "keep_alive"
    for wrong in [b"{", {"state": "Ajar."}, {**REQUEST, "knowledge_name": "absent"}, {**REQUEST, "model": "other"}]:
        counted, asked = server.send("POST", COUNT, wrong), server.post(wrong)
        assert (counted.status, counted.json) == (asked.status, asked.json) and asked.status >= 400
    assert guarded.send("POST", COUNT, REQUEST).status == 401


def test_an_images_tokens_count(server):
    small, large = ({**REQUEST, "images": [url(saved(PICTURE.resize((side, side))))]} for side in (256, 512))
    counted = count(server, small)["input_tokens"]
    assert counted == server.answer(small)["usage"]["input_tokens"]
    assert count(server, large)["input_tokens"] - counted == (512 // 32) ** 2 - (256 // 32) ** 2
