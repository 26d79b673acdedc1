"""/openapi.json against the server's real traffic."""

import re

import jsonschema
import openapi_spec_validator
import pytest
from live import OVERLONG_STATE, REQUEST
from test_images import FILE, url
from test_openai import PLACES, PREDICATE, QUESTIONS
from test_requests import ANSWERED, INVALID, SAME

DECISIONS = {"model": "jev-latest", "input": "Ajar.", "questions": QUESTIONS}


@pytest.fixture(scope="module")
def document(guarded):
    reply = guarded.send("GET", "/openapi.json")
    assert reply.status == 200
    return reply.json


def resolved(document, part):
    if "$ref" not in part:
        return part
    _, _, kind, name = part["$ref"].split("/")
    return document["components"][kind][name]


def operation(document, method, path):
    [found] = [each for key, each in document["paths"].items() if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", key), path)]
    return found[method.lower()]


def faults(document, described, value):
    """Of a value against a request's or a response's JSON schema."""
    schema = resolved(document, described)["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator({**schema, "components": document["components"]})
    return [f"{error.json_path}: {error.message[:300]}" for error in validator.iter_errors(value)]


def exchange(document, server, status, method, path, body=None, headers=None):
    described, reply = operation(document, method, path), server.send(method, path, body, headers)
    assert reply.status == status, reply.body
    if status == 200 and body is not None:
        assert faults(document, described["requestBody"], body) == [], body
    [key, *_] = (key for key in (str(status), f"{status // 100}XX", "default") if key in described["responses"])
    response = resolved(document, described["responses"][key])
    assert reply.headers.get_content_type() in [kind.split(";")[0] for kind in response["content"]]
    if reply.headers.get_content_type() == "application/json":
        assert faults(document, response, reply.json) == [], body


def test_it_is_valid(document):
    assert document["openapi"].startswith("3.1.")
    openapi_spec_validator.validate(document)


def test_every_get_is_described_with_its_need_of_a_key(document, guarded, server, handbook):
    paths = [path for path, methods in document["paths"].items() if "get" in methods]
    assert set(paths) >= {"/health", "/metrics", "/v1/models", "/v1/limits", "/v1/info", "/v1/knowledge"}
    for path in paths:
        exchange(document, server, 200, "GET", path)
        needs_key = operation(document, "GET", path).get("security", document.get("security"))
        exchange(document, guarded, 401 if needs_key else 200, "GET", path)


def test_what_is_answered_is_valid(document, server):
    for body in [REQUEST, *ANSWERED, *(body for body, _ in SAME if isinstance(body, dict))]:
        exchange(document, server, 200, "POST", "/v1/systemone", body)
    for changes in [{}, *(place("open") for place in PLACES.values())]:
        exchange(document, server, 200, "POST", "/v1/decisions", {**DECISIONS, "questions": [PREDICATE], **changes})
    exchange(document, server, 200, "POST", "/v1/decisions", DECISIONS)
    for body in [REQUEST, {**REQUEST, "state": OVERLONG_STATE}]:
        exchange(document, server, 200, "POST", "/v1/systemone/count", body)


def test_images_and_boxes_are_described(document, server):
    body = {"state": "<a>", "questions": {"q": {"type": "box", "instructions": "The gate"}}}
    exchange(document, server, 200, "POST", "/v1/systemone", {**body, "images": [url(FILE)]})
    exchange(document, server, 200, "POST", "/v1/systemone", {**body, "assets": {"<a>": {"data_base64": url(FILE)}}})
    message = {"role": "user", "content": [{"type": "input_image", "image_url": url(FILE)}]}
    exchange(document, server, 200, "POST", "/v1/decisions", {**DECISIONS, "input": [message]})


def test_a_request_of_the_wrong_shape_is_invalid(document, server):
    described = operation(document, "POST", "/v1/systemone")["requestBody"]
    for body, _, kind, _ in INVALID:
        exchange(document, server, 422, "POST", "/v1/systemone", body)
        if kind.endswith(("_type", "missing", "too_long", "too_short", "union_tag_invalid")):
            assert faults(document, described, None if body == b"null" else body), body


@pytest.mark.parametrize(
    ("path", "body", "field"), [("/v1/systemone", REQUEST, "state"), ("/v1/decisions", DECISIONS, "input")]
)
def test_every_refusal_is_described(document, serve, server, guarded, narrow, blocker, path, body, field):
    overlong = {**body, field: OVERLONG_STATE}
    exchange(document, server, 400, "POST", path, b"{")
    exchange(document, server, 400, "POST", path, overlong)
    exchange(document, guarded, 401, "POST", path, body)
    exchange(document, server, 413, "POST", path, b"", {"Content-Length": str(2**25 + 1)})
    exchange(document, server, 415, "POST", path, body, {"Content-Encoding": "br"})
    exchange(document, server, 422, "POST", path, {})
    exchange(document, serve("--over-limit-status", "422"), 422, "POST", path, overlong)
    exchange(document, narrow, 529, "POST", path, body)


def test_the_knowledge_routes_are_described(document, server):
    exchange(document, server, 200, "PUT", "/v1/knowledge/gates-v1.2", {"text": "Gates swing."})
    exchange(document, server, 422, "PUT", "/v1/knowledge/gates-v1.2", {"text": " "})
    exchange(document, server, 422, "PUT", "/v1/knowledge/-gates", {"text": "Gates swing."})
    exchange(document, server, 200, "DELETE", "/v1/knowledge/gates-v1.2")
    exchange(document, server, 404, "DELETE", "/v1/knowledge/gates-v1.2")
