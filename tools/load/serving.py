"""A `hunch serve` of our own on loopback, and a client for it."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 60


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
        return float(re.findall(r"backend;dur=([\d.]+)", self.headers["server-timing"])[0])

    @property
    def pack(self) -> str | None:
        return next(iter(re.findall(r'pack;desc="?(\w+)', self.headers["server-timing"])), None)

    @property
    def rows(self) -> int:
        return int(self.headers["x-hunch-rows"])

    @property
    def merged(self) -> int:
        return int(self.headers["x-hunch-merged"])


class Client:
    """One kept-alive connection. It never retries."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def send(self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Reply:
        began = time.perf_counter()
        self.connection.request(method, path, body, headers)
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


class Server:
    """Ready when it is made. The caller's HUNCH_* variables do not reach it, so its flags say all there is."""

    def __init__(self, binary: Path, model: Path, flags: Sequence[str] = (), port: int = 0) -> None:
        self.log = tempfile.NamedTemporaryFile(prefix="hunch-", suffix=".log")
        self.process = subprocess.Popen(
            [binary.absolute(), "serve", "--host", LOOPBACK, "--port", str(port), "--model", model.absolute(), *flags],
            env={name: value for name, value in os.environ.items() if not name.startswith("HUNCH_")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )
        assert self.process.stdout
        try:
            listening, ready = self.process.stdout.readline(), self.process.stdout.readline()
            if not ready.startswith("ready"):
                raise RuntimeError(f"hunch did not start:\n{self.last_words()}")
            self.port = int(listening.rsplit(":", 1)[1])
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()

    def last_words(self) -> str:
        return "\n".join(Path(self.log.name).read_text(errors="replace").splitlines()[-10:])

    def get(self, path: str) -> bytes:
        with Client(self.port) as client:
            return client.expect("GET", path).body

    def info(self) -> dict[str, Any]:
        info = json.loads(self.get("/v1/info"))
        return {key: info[key] for key in ("version", "model", "synthetic", "card", "driver", "precision", "kernels")}

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics").decode(), re.MULTILINE)
        if not values:
            raise RuntimeError(f"/metrics has no {name}")
        return sum(map(float, values))
