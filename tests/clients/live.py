"""A hunch on loopback, and plain HTTP to it."""

import contextlib
import http.client
import json
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools/scripts"))
from serving import LOOPBACK, launched

ROOT = Path(__file__).resolve().parents[2]

NOUL = {"type": "noul", "instructions": "Is the gate shut?"}
REQUEST = {
    "state": "The gate swings in the wind.",
    "questions": {
        "shut": NOUL,
        "trade": {"type": "choice", "instructions": "Who?", "criteria": {"smith": "Iron", "joiner": None}},
        "hurry": {"type": "score", "instructions": "How soon?", "criteria": ["Later", "Soon", "Now"]},
    },
}
# A digit is a token. The first takes a CPU far longer than any test waits; the second is over the default limit.
SLOW_STATE = "7" * 20_000
OVERLONG_STATE = "7" * 33_000


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Server:
    url: str

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(urllib.parse.urlsplit(self.url).netloc, timeout=60)

    def send(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Reply:
        """Bytes go as they are, and anything else as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def post(self, body: Any, headers: dict[str, str] | None = None) -> Reply:
        return self.send("POST", "/v1/systemone", body, headers)

    def answer(self, body: Any, headers: dict[str, str] | None = None) -> Any:
        reply = self.post(body, headers)
        assert reply.status == 200, reply.body
        return reply.json


@contextlib.contextmanager
def serving(command: Sequence[str | Path]) -> Iterator[Server]:
    """Runs a command that is or becomes `hunch serve`, on a free port, from when it is ready."""
    with launched(command, os.environ) as (_, port):
        yield Server(f"http://{LOOPBACK}:{port}")


def documented(page: str, heading: str) -> list[str]:
    """The code blocks under a heading of a page in docs/."""
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n##")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def example(heading: str, server: Server) -> str:
    """A client's example in docs/api.md, aimed at this server."""
    code = documented("api.md", heading)[0]
    assert "http://127.0.0.1:8015" in code
    return code.replace("http://127.0.0.1:8015", server.url)
