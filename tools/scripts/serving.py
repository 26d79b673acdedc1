"""A `hunch serve` of our own on loopback, and a client for it."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 60
NO_REUSE = {"X-Hunch-Reuse": "off"}


def timing_ms(headers: Mapping[str, str], phase: str) -> float:
    return float(re.findall(rf"{phase};dur=([\d.]+)", headers["server-timing"])[0])


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: bytes
    began: float
    ended: float

    @property
    def ms(self) -> float:
        return (self.ended - self.began) * 1e3

    @property
    def backend_ms(self) -> float:
        return timing_ms(self.headers, "backend")

    @property
    def pack(self) -> str | None:
        return next(iter(re.findall(r'pack;desc="?(\w+)', self.headers["server-timing"])), None)

    @property
    def rows(self) -> int:
        return int(self.headers["x-hunch-rows"])

    @property
    def reused_rows(self) -> int:
        return int(self.headers["x-hunch-reused-rows"])

    @property
    def merged(self) -> int:
        return int(self.headers["x-hunch-merged"])


class Client:
    """One kept-alive connection. It never retries, and unless it `reuses` no request gains from an earlier state."""

    def __init__(self, port: int, reuses: bool = False) -> None:
        self.headers = {} if reuses else NO_REUSE
        self.connection = http.client.HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def send(self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Reply:
        began = time.perf_counter()
        self.connection.request(method, path, body, {**self.headers, **headers})
        response = self.connection.getresponse()
        text = response.read()
        named = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.status, named, text, began, time.perf_counter())

    def expect(self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Reply:
        reply = self.send(method, path, body, headers)
        if reply.status != 200:
            raise RuntimeError(f"{method} {path} got {reply.status}: {reply.body[:400].decode(errors='replace')}")
        return reply

    def ask(self, body: bytes, headers: Mapping[str, str] = {}) -> Reply:
        return self.expect("POST", "/v1/systemone", body, headers)

    def register(self, name: str, text: str) -> Reply:
        return self.expect("PUT", f"/v1/knowledge/{name}", json.dumps({"text": text}).encode())


@contextlib.contextmanager
def launched(
    command: Sequence[str | Path], env: Mapping[str, str], port: int = 0, log: IO[bytes] | None = None
) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """Runs a command that is or becomes `hunch serve`, on loopback. Gives its process and port once it is ready."""
    # On a fixed port it would keep documents in the user's state folder.
    env = {**env, "HUNCH_KNOWLEDGE_DIR": "none", "HUNCH_HOST": LOOPBACK, "HUNCH_PORT": str(port)}
    with subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, text=True
    ) as process:
        try:
            assert process.stdout
            printed = process.stdout.readline() + process.stdout.readline()
            found = re.match(rf"listening on http://{re.escape(LOOPBACK)}:(\d+)\nready", printed)
            if not found:
                raise RuntimeError(f"hunch did not start:\n{last_words(log) if log else printed}")
            yield process, int(found[1])
        finally:
            process.kill()


def last_words(log: IO[bytes]) -> str:
    return "\n".join(Path(log.name).read_text(errors="replace").splitlines()[-10:])


class Server:
    """Ready when it is made. The caller's HUNCH_* variables do not reach it, so its flags say all there is."""

    def __init__(self, binary: Path, model: Path, flags: Sequence[str] = (), port: int = 0) -> None:
        command: list[str | Path] = [binary.absolute(), "serve", "--model", model.absolute(), *flags]
        env = {name: value for name, value in os.environ.items() if not name.startswith("HUNCH_")}
        with contextlib.ExitStack() as held:
            self.log = held.enter_context(tempfile.NamedTemporaryFile(prefix="hunch-", suffix=".log"))
            self.process, self.port = held.enter_context(launched(command, env, port, self.log))
            self.held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.held.close()

    def last_words(self) -> str:
        return last_words(self.log)

    def get(self, path: str) -> bytes:
        with Client(self.port) as client:
            return client.expect("GET", path).body

    def info(self) -> dict[str, Any]:
        info = json.loads(self.get("/v1/info"))
        keys = ("version", "model", "family", "synthetic", "card", "driver", "precision", "int8_keys_from", "kernels")
        return {key: info[key] for key in keys}

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics").decode(), re.MULTILINE)
        if not values:
            raise RuntimeError(f"/metrics has no {name}")
        return sum(map(float, values))
