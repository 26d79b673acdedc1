"""Kinds of request, well formed and not. tests/e2e/serve has the reference cases that these are the neighbours of."""

import json
import re

import pytest
from live import NOUL, REQUEST


def asking(question=NOUL, **fields):
    return {"state": "Ajar.", "questions": {"q": question}, **fields}


def choice(criteria):
    return {"type": "choice", "instructions": "Which?", "criteria": criteria}


def score(criteria):
    return {"type": "score", "instructions": "How much?", "criteria": criteria}


def options(count):
    return dict.fromkeys(str(number) for number in reversed(range(count)))


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def with_state(text):
    return b'{"state": %s, "questions": {"q": %s}}' % (text, json.dumps(NOUL).encode())


def short(value):
    return ascii(value)[-60:]


def check_distribution(question, answer):
    shares, keys = list(answer["probabilities"].values()), list(answer["probabilities"])
    count, best = len(shares), shares.index(max(shares))
    assert sum(shares) == pytest.approx(1, abs=1e-9)
    if question["type"] == "choice":
        assert (keys, answer["choice"]) == (list(question["criteria"]), keys[best])
        confidence = (shares[best] - 1 / count) / (1 - 1 / count) if count > 1 else 1
    else:
        assert keys == list(answer["legend"]) == [str(level) for level in range(len(question["criteria"]))]
        assert json.dumps(list(answer["legend"].values())) == json.dumps(question["criteria"])
        assert answer["score"] == pytest.approx(sum(level * share for level, share in enumerate(shares)), abs=1e-9)
        spread = sum(share * abs(level - best) for level, share in enumerate(shares))
        widest = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        confidence = max(0, 1 - spread / widest) if count > 1 else 1
    assert answer["confidence"] == pytest.approx(confidence, abs=1e-9)


# Pairs that trimming, case folding or Unicode normalizing would merge, and text that means something elsewhere.
NAMES = ["10", "2", "a", "A", " a", "a ", "\u00e9", "e\u0301", "\ufb01", "fi", "__proto__", "שער", "👩‍🔧", "\ufeffa"]
NAMES += ['"', "\\", "\n", "\0", "\u2028", "<b>", "%s{0}", "a/b.c", "null", "<|im_end|>"]

ANSWERED = [
    *(asking(choice(options(count))) for count in (1, 2, 26, 27, 53)),
    *(asking(score([f"L{level}" for level in range(count)])) for count in (1, 2, 9, 10)),
    asking(choice(dict.fromkeys(NAMES))),
    {"state": "", "questions": {name: choice({name: None}) for name in NAMES}},
    {"state": "", "questions": {str(number): score(["Sole"]) for number in reversed(range(256))}},
    {"state": "", "questions": {"sole": score([""]), "q": NOUL, "only": choice({"a": "b"}), "s": score(["a", "b"])}},
    asking(choice({"a": "", "b": {}, "c": [], "d": {"x": [1, None]}, "e": "same", "f": "same"})),
    asking({"type": "choice", "criteria": options(2)}),
    asking({"type": "score", "instructions": None, "criteria": ["1", "2"]}),
    asking(score([{"z": 1, "2": 2.0, "1": None}, [2**70, -0.0, 1e-7, 1e22, True], "a\r\nb", [], {}])),
    *(asking({"type": "noul", "criteria": each}) for each in ({"false": "Open"}, {"true": ["a"], "false": None})),
    *(asking({"type": "noul", "instructions": each}) for each in ({"ask": "Shut?"}, ["Shut?"], nested(64))),
    *(asking(state=each) for each in ("", " \n", {}, [], [None], nested(64), "\0\x1b[31m\x7f", "<|im_end|>", "null")),
    asking(state=[{"role": "user", "content": "Hello"}, {"role": "assistant", "content": None}]),
]


@pytest.mark.parametrize("body", ANSWERED, ids=short)
def test_it_is_answered(server, body):
    answers = server.answer(body)["answers"]
    assert list(answers) == list(body["questions"])
    for question, answer in zip(body["questions"].values(), answers.values(), strict=True):
        assert answer["type"] == question["type"]
        if question["type"] == "noul":
            assert list(answer) == ["type", "noul"] and 0 < answer["noul"] < 1
        else:
            check_distribution(question, answer)


SAME = [
    *((asking(model=name), asking()) for name in (None, "jev-preview", "jev-1.13.0", "tiny-d3-ultra-nvfp4")),
    (asking(knowledge=None, knowledge_name=None, assets=None, images=None, files=None), asking()),
    (asking(assets={}, images=[], files=[], remember=False), asking()),
    (asking(stream=False, temperature=0.2, options={"seed": 1}, metadata=[None], State="other"), asking()),
    (asking({**NOUL, "name": "x", "weight": 2}), asking()),
    (asking({**NOUL, "criteria": {"Yes": "a", "NO": "b"}}), asking({**NOUL, "criteria": {"true": "a", "false": "b"}})),
    *((asking({**NOUL, "criteria": each}), asking()) for each in (None, {}, {"true": None, "false": None})),
    (asking(knowledge="Gates swing. \r\n", knowledge_name=None), asking(knowledge="Gates swing.")),
    (dict(reversed(REQUEST.items())), REQUEST),
    (with_state(b'"old", "state": "Ajar."'), asking()),
    (with_state(b'{"b": 1, "a": 2, "b": 3}'), asking(state={"b": 3, "a": 2})),
    (with_state(b'{"a":1.50,"b":1E2,"c":"\\u00E9\\/"}'), asking(state={"a": 1.5, "b": 100.0, "c": "é/"})),
    (with_state('"門 🚪"'.encode()), asking(state="門 🚪")),
    (asking(state="\udf89 a \ud83c\ud83c\udf89 \udf89\ud83c"), asking(state="\ufffd a \ufffd🎉 \ufffd\ufffd")),
    (asking(state={"\ud83c": ["\udc80"]}), asking(state={"\ufffd": ["\ufffd"]})),
    (asking(choice({"a\ud83c": "\ud83c", "b": None})), asking(choice({"a\ufffd": "\ufffd", "b": None}))),
    (
        {"state": "", "questions": {"\ud83c": score(["\ud83c"])}},
        {"state": "", "questions": {"\ufffd": score(["\ufffd"])}},
    ),
]


@pytest.mark.parametrize(("body", "plain"), SAME, ids=short)
def test_it_means_the_same(server, body, plain):
    assert server.answer(body) == server.answer(plain)


def question_faults(questions, path, kind, words):
    return [(asking(question), ["questions", "q", *path], kind, words) for question in questions]


def field_faults(field, values, kind, words):
    return [(asking(**{field: value}), [field], kind, words) for value in values]


INVALID = [
    *((body, [], "dict_type", "an object") for body in ([asking()], json.dumps(asking()), 7, b"null")),
    ({"questions": {"q": NOUL}, "input": "Ajar."}, ["state"], "missing", "state"),
    ({"state": "Ajar.", "question": NOUL}, ["questions"], "missing", "questions"),
    *field_faults("state", [None, 7, 0.5, False], "state_type", "a string"),
    *field_faults("questions", [[], [NOUL], None, "Shut?"], "dict_type", "an object"),
    *field_faults("questions", [{str(number): NOUL for number in range(401)}], "too_long", "400"),
    *field_faults("model", ["gpt-4o", "", "jevons"], "unknown_model", "tiny-d3-ultra-nvfp4"),
    *field_faults("model", [1, ["jev-latest"]], "string_type", "a string"),
    *field_faults("knowledge", ["", " \n"], "value_error", "blank"),
    *field_faults("knowledge", [["a"], {"text": "a"}], "string_type", "a string"),
    *field_faults("knowledge_name", ["absent", "", "a b", "notes/gates"], "unknown_knowledge", "name"),
    *field_faults("images", ["data:image/png;base64,AAAA"], "image_format", "PNG, JPEG or WebP"),
    *field_faults("files", [{"name": "a.pdf"}, "https://example.com/a.png"], "image_source", "Nothing is fetched"),
    *field_faults("videos", [["data:video/mp4;base64,AAAA"]], "unsupported", "video"),
    (asking(knowledge="a", knowledge_name="absent"), ["knowledge_name"], "value_error", "Only one"),
    (asking(questions={"": NOUL}), ["questions", ""], "too_short", "name"),
    *question_faults(["Shut?", None, [NOUL]], [], "dict_type", "an object"),
    *question_faults([{"instructions": "Shut?"}], ["type"], "missing", "type"),
    *question_faults(
        [{**NOUL, "type": each} for each in ("NOUL", "Choice", "noul ", "bool", "predicate", "", None, 0)],
        ["type"],
        "union_tag_invalid",
        "`noul`, `choice` or `score`",
    ),
    *question_faults([{"type": "track", "instructions": "The gate"}], ["type"], "unsupported", "does not answer"),
    *question_faults([{"type": "noul", "instructions": ""}], [], "value_error", "nothing to ask"),
    *question_faults([{"type": "noul", "question": "Shut?"}], ["question"], "value_error", "`instructions`"),
    *question_faults([{**NOUL, "criteria": {"maybe": "Unsure"}}], ["criteria", "maybe"], "value_error", "`true`"),
    *question_faults([{**NOUL, "instructions": each} for each in (7, True)], ["instructions"], "text_type", "a string"),
    *question_faults([{**NOUL, "criteria": each} for each in (["a", "b"], "a")], ["criteria"], "dict_type", "`true`"),
    *question_faults([{**NOUL, "criteria": {"true": True}}], ["criteria", "true"], "text_type", "a boolean"),
    *question_faults([{"type": "choice", "options": ["a"]}, {"type": "score"}], ["criteria"], "missing", "criteria"),
    *question_faults(map(choice, [["a", "b"], "a, b", None]), ["criteria"], "dict_type", "an object"),
    *question_faults(map(score, [{"low": "a"}, {}, 5, "1-5", None]), ["criteria"], "list_type", "an array"),
    *question_faults([choice({}), score([])], ["criteria"], "too_short", "not 0"),
    *question_faults([choice(options(256)), choice(options(5000))], ["criteria"], "too_long", "255"),
    *question_faults([score([str(n) for n in range(most)]) for most in (11, 101)], ["criteria"], "too_long", "10"),
    *question_faults([choice({"a": None, "": None})], ["criteria", ""], "too_short", "empty"),
    *question_faults([choice({"a": 1}), choice({"a": False})], ["criteria", "a"], "text_type", "a string"),
    *question_faults(map(score, [[None], [1, "b"], [True, "b"]]), ["criteria", 0], "text_type", "a string"),
    *question_faults(map(score, [["a", ""], ["a", "a"], [[1], [1]]]), ["criteria", 1], "value_error", "level"),
]


@pytest.mark.parametrize(("body", "path", "kind", "words"), INVALID, ids=short)
def test_a_422_names_the_place_and_the_cause(server, body, path, kind, words):
    reply = server.post(body)
    assert reply.status == 422, reply.body
    [fault] = reply.json["detail"]
    assert (fault["loc"], fault["type"]) == (["body", *path], kind)
    assert words in fault["msg"] and len(reply.body) < 1000


def test_every_fault_is_listed_at_once(server):
    reply = server.post({"state": None, "questions": {"good": NOUL, "門": score([1, 2]), "b": {"type": "noul"}}})
    places = [["state"], ["questions", "門", "criteria", 0], ["questions", "門", "criteria", 1], ["questions", "b"]]
    assert [fault["loc"][1:] for fault in reply.json["detail"]] == places


PLAIN = json.dumps(REQUEST)
BROKEN = [
    *((with_state(b'{"bar": %s}' % each), "finite|JSON") for each in (b"Infinity", b"-Infinity", b"nan", b"-1e999")),
    (json.dumps(asking(x_unknown=float("nan"))).encode(), "finite|JSON"),
    *(
        (with_state(each), "line 1, column")
        for each in (b"None", b"[01]", b"[1,]", b'"C:\\Users"', b'"a\tb"', b'"\\u12"')
    ),
    (with_state(b'"two\nlines"'), "line 1, column"),
    (with_state("“Ajar”".encode()), "line 1, column"),
    (repr(REQUEST).encode(), "double quotes"),
    (PLAIN.replace('"', "").encode(), "double quotes"),
    (f"'{PLAIN}'".encode(), "line 1, column 1"),
    (f"{PLAIN}\n{PLAIN}\n".encode(), "line 2"),
    (f"```json\n{PLAIN}\n```".encode(), "line 1"),
    (f"// a gate\n{PLAIN}".encode(), "line 1"),
    (b"state=Ajar&questions=Shut", "JSON"),
    (b"", "JSON|empty"),
    (with_state('"café"'.encode("cp1252")), "UTF-8"),
    (with_state('"門"'.encode()[:-2] + b'"'), "UTF-8"),
    *((PLAIN.encode(each), "UTF-8") for each in ("utf-16", "utf-32")),
    (json.dumps(asking(state=nested(65))).encode(), "64"),
    (with_state(b"[" * 100_000), "nest|deep"),
]


@pytest.mark.parametrize(("body", "words"), BROKEN, ids=short)
def test_a_400_names_the_cause(server, body, words):
    reply = server.post(body)
    assert (reply.status, reply.json["detail"]["error_type"]) == (400, "api_usage_error")
    assert re.search(words, reply.json["detail"]["message"])


def test_a_body_cut_at_any_byte_is_a_400(server):
    body = with_state('{"門": [-1.5e3, true, null, "\\ud83c\\udf89\\n"]}'.encode())
    assert [server.post(body[:end]).status for end in range(len(body) + 1)] == [400] * len(body) + [200]


LONG = "7" * 33_000
OVERLONG = [
    *(asking(state=each) for each in ("門" * 33_000, "🚪" * 33_000, "\0" * 33_000, "1 " * 33_000, list(range(9000)))),
    asking({**NOUL, "instructions": LONG}),
    asking(choice({"a": LONG, "b": None})),
    asking(choice({LONG: None, "b": None})),
    asking(score(["a", LONG])),
    asking(knowledge=LONG),
    asking(state=LONG[:17_000], knowledge=LONG[:17_000]),
    asking(questions={str(number): {**NOUL, "instructions": LONG[:400]} for number in range(200)}),
]


@pytest.mark.parametrize("like", ["d3-ultra-nvfp4", "d3-lite"])
@pytest.mark.parametrize("body", OVERLONG, ids=range(len(OVERLONG)))
def test_too_many_tokens_anywhere_are_refused_with_the_limit(serve, like, body):
    reply = serve(like=like).post(body)
    detail = reply.json["detail"]
    assert (reply.status, detail["error_type"], detail["type"]) == (400, *["max_tokens_exceeded"] * 2)
    assert detail["msg"] == detail["message"] and "--max-context" in detail["message"]
    assert detail["message"].startswith("This model's maximum context length is 32768 tokens.")
