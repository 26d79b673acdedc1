"""What the soak sends, each request with the response that it got alone."""

import json
import random
from dataclasses import dataclass
from itertools import count

from serving import Client, Reply
from texts import Texts, encode
from wire import head, in_any_framing, plainly

ROUTE = "/v1/systemone"
# Names a question. The model never sees names, so each sending has its own, and no two answers are alike.
MARK = "@question_mark@"
DOCUMENTS, NAMED_DOCUMENTS = 24, 8

# Each ends its connection, or may.
BROKEN_HTTP = [
    (400, b"not a request line\r\n\r\n"),
    (400, head("POST", ROUTE, "Content-Length: many")),
    (400, head("POST", ROUTE, "Transfer-Encoding: chunked") + b"xyz\r\n"),
    (400, plainly("POST", ROUTE, b"not gzip", "Content-Encoding: gzip")),
    (400, plainly("POST", ROUTE, b"not zstd", "Content-Encoding: zstd")),
    (404, plainly("POST", "/nowhere", b"{}")),
    (413, head("POST", ROUTE, f"Content-Length: {2**30}")),
    (415, plainly("POST", ROUTE, b"{}", "Content-Encoding: br")),
    (431, head("POST", ROUTE, "X-Padding: " + "a" * 40_000)),
]


@dataclass(frozen=True)
class Exchange:
    kind: str
    request: bytes
    status: int
    body: bytes | None = None  # None where it varies


@dataclass(frozen=True)
class Case:
    kind: str
    path: str
    body: bytes
    alone: Reply


class Traffic:
    def __init__(self, client: Client, texts: Texts, cases: int, max_context: int) -> None:
        self.texts, self.marks = texts, count()
        self.documents = [texts.words(texts.random.randint(10, 80)) for _ in range(DOCUMENTS)]
        for index in range(NAMED_DOCUMENTS):
            client.register(f"doc{index}", self.documents[index])

        def case(kind: str, body: bytes, path: str = ROUTE) -> Case:
            alone = client.send("POST", path, body)
            allowed = {"bad": alone.status in (400, 422), "damaged": alone.status < 500}.get(kind, alone.status == 200)
            if not allowed:
                raise RuntimeError(f"alone, {body[:200]!r} got {alone.status}: {alone.body[:200]!r}")
            return Case(kind, path, body, alone)

        self.good = [case(*self.good_request(index)) for index in range(cases)]
        self.good += [case("trace", body) for body in self.traces()]
        self.bad = [case("bad", body) for body in self.bad_bodies(max_context)]
        self.bad += [case("damaged", self.damage(good.body), good.path) for good in self.good[::4]]
        # For documents that come and go under a name: the answer is that to the same text inline.
        self.by_document = [case("library", encode(self.request(5, 1), knowledge=text)) for text in self.documents]

    def request(self, state_tokens: int, questions: int) -> dict:
        request = self.texts.varied(state_tokens, questions)
        request["questions"][MARK] = request["questions"].pop("q0")
        return request

    def good_request(self, index: int) -> tuple[str, bytes, str]:
        draw = self.texts.random
        state_tokens = 600 if index % 100 == 99 else draw.randint(2, 24)
        request = self.request(state_tokens, draw.choice([1, 1, 1, 1, 1, 2, 3]))
        match index % 10:
            case 0:
                return "inline knowledge", encode(request, knowledge=draw.choice(self.documents)), ROUTE
            case 1:
                return "named knowledge", encode(request, knowledge_name=f"doc{draw.randrange(NAMED_DOCUMENTS)}"), ROUTE
            case 2:
                question = {"type": "predicate", "name": MARK, "instructions": self.texts.words(4)}
                return "decisions", encode({"input": request["state"], "questions": [question]}), "/v1/decisions"
        return "plain", encode(request), ROUTE

    def traces(self) -> list[bytes]:
        """Two long states that grow and that part half way. They are asked in any order, so some are evicted."""
        request = self.request(1, 2)
        first = self.texts.words(700)
        bodies = []
        for _ in range(2):
            steps = [first, self.texts.words(300)]
            for _ in range(2):
                steps.append(self.texts.words(200))
                bodies.append(encode(request, state=steps))
        return bodies

    def bad_bodies(self, max_context: int) -> list[bytes]:
        request = self.request(5, 1)
        return [
            b"",
            b"\xff\xfe{}",
            b"[" * 5000,
            b'{"state": 1e999}',
            encode(request)[:-2],
            encode(request, state=None),
            encode(request, questions={MARK: {"type": "guess"}}),
            encode(request, knowledge_name="unregistered"),
            encode(request, knowledge=" "),
            encode(request, images=["data:image/png;base64,AAAA"]),
            encode(request, state=self.texts.words(max_context + 1)),
        ]

    def damage(self, body: bytes) -> bytes:
        draw, damaged = self.texts.random, bytearray(body.replace(MARK.encode(), b"q"))
        at = draw.randrange(len(damaged))
        damaged[at : at + draw.randint(0, 3)] = draw.randbytes(draw.randint(0, 2))
        return bytes(damaged)

    def marked(self, case: Case) -> tuple[bytes, bytes]:
        """The body to send, and the one to expect."""
        mark = f"n{next(self.marks):0{len(MARK) - 1}x}".encode()
        return case.body.replace(MARK.encode(), mark), case.alone.body.replace(MARK.encode(), mark)

    def kept_alive(self, draw: random.Random) -> Exchange:
        chance = draw.random()
        if chance < 0.02:
            return Exchange("get", head("GET", draw.choice(["/health", "/metrics", "/v1/models", "/v1/limits"])), 200)
        case = draw.choice(self.bad if chance < 0.12 else self.good)
        body, expected = self.marked(case)
        return Exchange(case.kind, in_any_framing("POST", case.path, body, draw), case.alone.status, expected)

    def closing(self, draw: random.Random) -> Exchange:
        if draw.random() < 0.7:
            status, request = draw.choice(BROKEN_HTTP)
            return Exchange("broken http", request, status)
        case = draw.choice(self.good)
        body, expected = self.marked(case)
        return Exchange("http/1.0", plainly("POST", case.path, body, version="1.0"), 200, expected)

    def unheard(self, draw: random.Random) -> bytes:
        """For a client that leaves. Its words are new each time, so a cache without a bound would show."""
        request = self.request(5, 1) | {draw.choice(["state", "knowledge"]): draw.randbytes(24).hex(" ", 4)}
        return in_any_framing("POST", ROUTE, encode(request), draw)

    def library_visit(self, name: str, draw: random.Random) -> list[Exchange]:
        case, path = draw.choice(self.by_document), f"/v1/knowledge/{name}"
        body, expected = self.marked(case)
        request = json.loads(body)
        document = encode({"text": request.pop("knowledge")})
        asking = in_any_framing("POST", ROUTE, encode(request, knowledge_name=name), draw)
        return [
            Exchange("library", in_any_framing("PUT", path, document, draw), 200),
            Exchange("library", asking, 200, expected),
            Exchange("library", head("DELETE", path), 200),
            Exchange("library", asking, 422),
        ]
