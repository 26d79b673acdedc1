"""What the parts of a load measurement share: a server, requests of a given length, and figures of their times."""

import argparse
import math
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import cycle, takewhile
from typing import Any

from serving import Client, Reply, Server
from texts import Texts, encode

Facts = dict[str, Any]


def percentile(values: Iterable[float], share: float) -> float:
    ranked = sorted(values)
    return round(ranked[math.ceil(share * len(ranked)) - 1], 2)


def latency(replies: Sequence[Reply]) -> Facts:
    times = [reply.ms for reply in replies]
    return {
        "requests": len(replies),
        "rows": statistics.median_low(reply.rows for reply in replies),
        "p50_ms": percentile(times, 0.5),
        "p95_ms": percentile(times, 0.95),
        "max_ms": percentile(times, 1),
        "backend_p50_ms": percentile((reply.backend_ms for reply in replies), 0.5),
    }


def for_seconds(seconds: float, bodies: Sequence[bytes]) -> Iterator[bytes]:
    deadline = time.perf_counter() + seconds
    yield bodies[0]
    yield from takewhile(lambda _: time.perf_counter() < deadline, cycle([*bodies[1:], bodies[0]]))


class Run:
    def __init__(self, server: Server, sizes: argparse.Namespace) -> None:
        self.server = server
        self.sizes = sizes
        self.texts = Texts(sizes.model)
        [probe] = self.in_turn([encode(self.texts.plain(10))])
        self.template_rows = probe.rows - 10

    def of_rows(self, rows: int) -> Facts:
        if rows <= self.template_rows:
            raise ValueError(f"no request has {rows} rows: the template alone takes {self.template_rows}")
        return self.texts.plain(rows - self.template_rows)

    def of_any_length(self, questions: int) -> Facts:
        """As many in each octave, up to the baseline's length."""
        tokens = round(2 ** self.texts.random.uniform(4, math.log2(self.sizes.baseline_rows)))
        return self.texts.varied(tokens, questions)

    def in_turn(self, bodies: Iterable[bytes], reuses: bool = False) -> list[Reply]:
        with Client(self.server.port, reuses) as client:
            return [client.ask(body) for body in bodies]

    def at_once(self, clients: Sequence[Iterable[bytes]], reuses: bool = False) -> list[list[Reply]]:
        with ThreadPoolExecutor(len(clients)) as pool:
            return list(pool.map(lambda bodies: self.in_turn(bodies, reuses), clients))

    @cached_property
    def long_alone(self) -> tuple[bytes, Reply]:
        body = encode(self.of_rows(self.sizes.long_rows))
        return body, self.in_turn([body])[0]
