"""Sends a `hunch serve` of its own mixed traffic over many connections, and checks every response and its memory.

    python3 tools/scripts/soak.py --requests 100000 --out soak.json

The exit status is 1 if a response was wrong or lost, memory grew, a socket stayed open or the server did not drain.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from measure_turns import cliff, overload
from options import Options, positive
from runs import Run
from serving import TIMEOUT_SECONDS, Client, Server
from texts import Texts
from traffic import Exchange, Traffic
from wire import Connection, Response

MAX_CONTEXT = 2048
# Room for some of the documents and traces only, so that packs are evicted and rebuilt throughout.
PACK_MEMORY = "1MiB"
# What the cliff and the overload after the mixed traffic are measured with.
TURNS = {"long_rows": 2000, "cliff_rows": [200, 520], "baseline_rows": 1000, "patience": 10, "seconds": 0.5}
LIBRARY_VISITORS = 16
MEMORY_SAMPLES = 200
MOST_FAULTS = 20


def resident_mib(server: Server) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) / 1024


def open_files(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


class Soak:
    def __init__(self, server: Server, traffic: Traffic, requests: int) -> None:
        self.server, self.traffic, self.requests = server, traffic, requests
        self.kinds: Counter[str] = Counter()
        self.statuses: Counter[int] = Counter()
        self.request_ids: set[str] = set()
        self.merged = self.pipelined = 0
        self.faults: list[str] = []
        self.memory_mib: list[float] = []

    def count(self, kind: str) -> None:
        self.kinds[kind] += 1
        if self.kinds.total() * MEMORY_SAMPLES > len(self.memory_mib) * self.requests:
            self.memory_mib.append(resident_mib(self.server))

    def check(self, exchange: Exchange, response: Response) -> None:
        self.statuses[response.status] += 1
        self.merged += int(response.headers.get("x-hunch-merged", 0)) > 1
        request_id = response.headers["x-typesafe-request-id"]
        if response.status == 529:
            is_right = "retry-after" in response.headers
        else:
            is_right = response.status == exchange.status and exchange.body in (None, response.body)
        if not is_right or request_id in self.request_ids:
            self.faults.append(f"wrong: {response} for {exchange}"[:3000])
        self.request_ids.add(request_id)

    async def exchange(self, connection: Connection, exchanges: list[Exchange], draw: random.Random) -> None:
        """Sends all before it reads any, and again those that got a 529 or came behind a response that closed."""
        for exchange in exchanges:
            self.count(exchange.kind)
        self.pipelined += len(exchanges) - 1
        while exchanges:
            data = b"".join(exchange.request for exchange in exchanges)
            cut = draw.choice([len(data), draw.randrange(len(data))])
            await connection.write(data[:cut])
            await asyncio.sleep(0)
            await connection.write(data[cut:])
            again = []
            for exchange in exchanges:
                response = await connection.read() if connection.streams else None
                if response:
                    self.check(exchange, response)
                if not response or response.status == 529:
                    again.append(exchange)
            if exchanges := again:
                await asyncio.sleep(draw.uniform(0.1, 1))

    async def episode(self, connection: Connection, index: int, draw: random.Random) -> None:
        chance = draw.random()
        if chance < 0.08:
            self.count("left")
            data = self.traffic.unheard(draw)
            await connection.write(data[: draw.choice([len(data), len(data), draw.randrange(1, len(data))])])
            await asyncio.sleep(draw.choice([0, draw.uniform(0, 0.5)]))
            connection.close(with_reset=draw.random() < 0.5)
        elif chance < 0.2 and index < LIBRARY_VISITORS:
            for exchange in self.traffic.library_visit(f"visitor{index}", draw):
                await self.exchange(connection, [exchange], draw)
        else:
            exchanges = [self.traffic.kept_alive(draw) for _ in range(draw.choice([1, 1, 1, 1, 2, 4]))]
            closing = [self.traffic.closing(draw)] if chance > 0.94 else []
            await self.exchange(connection, exchanges + closing, draw)
            if closing:
                connection.close()

    async def client(self, index: int, seed: int) -> None:
        connection, draw = Connection(self.server.port), random.Random(f"{seed} {index}")
        while self.kinds.total() < self.requests and len(self.faults) < MOST_FAULTS:
            try:
                await asyncio.wait_for(self.episode(connection, index, draw), TIMEOUT_SECONDS)
            except (OSError, EOFError) as error:
                self.faults.append(f"lost: {error!r} on connection {index}")
                connection.close()
        connection.close()

    async def run(self, connections: int, seed: int) -> None:
        await asyncio.gather(*(self.client(index, seed) for index in range(connections)))


def run_soak(server: Server, model: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    idle_files = open_files(server)
    with Client(server.port) as client:
        cases = min(max(arguments.requests // 20, 100), 2000)
        traffic = Traffic(client, Texts(model, arguments.seed), cases, MAX_CONTEXT)
    soak, began = Soak(server, traffic, arguments.requests), time.perf_counter()
    asyncio.run(soak.run(arguments.connections, arguments.seed))
    results = server.info() | {
        "requests": soak.kinds.total(),
        "connections": arguments.connections,
        "seconds": round(time.perf_counter() - began, 1),
        "kinds": dict(soak.kinds.most_common()),
        "statuses": dict(sorted(soak.statuses.items())),
        "pipelined": soak.pipelined,
        "merged": soak.merged,
        "pack_builds": round(server.metric("hunch_pack_builds_total")),
        "reused_rows": round(server.metric("hunch_reused_rows_total")),
        "faults": soak.faults,
    }
    if soak.faults:
        return results

    run = Run(server, argparse.Namespace(model=model, **TURNS))
    for part in (cliff, overload):
        results[part.__name__] = facts = part(run)
        if not facts["correct"]:
            soak.faults.append(f"wrong in the {part.__name__}: {facts}")

    # The first quarter is when the buffers and the caches fill.
    size = len(soak.memory_mib) // 4
    quarters = [round(statistics.median(soak.memory_mib[at * size :][:size]), 1) for at in range(4)]
    if quarters[3] - quarters[1] > arguments.growth_mib:
        soak.faults.append(f"memory grew from {quarters[1]} MiB in the second quarter to {quarters[3]} in the last")
    deadline = time.perf_counter() + 10
    while open_files(server) > idle_files and time.perf_counter() < deadline:
        time.sleep(0.05)
    if (files := open_files(server)) > idle_files:
        soak.faults.append(f"{files} files are open, and {idle_files} were at the start")
    server.process.terminate()
    if status := server.process.wait(TIMEOUT_SECONDS):
        soak.faults.append(f"SIGTERM ended it with status {status}")
    return results | {"resident_mib_by_quarter": quarters, "resident_mib_peak": round(max(soak.memory_mib), 1)}


def main() -> int:
    options = Options(__doc__, "HUNCH_SOAK_")
    options.flag("--requests", positive, 100_000, "how many to send, 100 or more")
    options.flag("--connections", positive, 256, "open at once")
    options.flag("--growth-mib", float, 4, "how far resident memory may rise from the second quarter to the last")
    options.flag("--seed", int, 0, "of the traffic")
    arguments = options.parse_args()
    if arguments.requests < 100:
        options.error("--requests must be 100 or more")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "micro")
        synth = [arguments.binary.absolute(), "synth", "--like", "micro", "--out", model]
        subprocess.run(synth, check=True, stdout=subprocess.DEVNULL)
        flags = ["--device", "cpu", "--threads", "1", "--max-context", str(MAX_CONTEXT), "--pack-memory", PACK_MEMORY]
        # A little short of the connections, so that some requests get a 529.
        flags += ["--max-queue", str(max(arguments.connections * 7 // 8, 1)), "--knowledge-dir", f"{scratch}/knowledge"]
        Path(scratch, "knowledge").mkdir()
        with Server(arguments.binary, model, flags) as server:
            try:
                results = run_soak(server, model, arguments)
            except (OSError, RuntimeError) as error:
                raise RuntimeError(f"{error}\nThe server's log ends:\n{server.last_words()}") from error
    text = json.dumps(results, indent=1)
    print(text)
    if arguments.out:
        arguments.out.write_text(text + "\n")
    return 1 if results["faults"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
