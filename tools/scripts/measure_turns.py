"""The parts of measure.py in which requests compete for the device."""

import asyncio
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from runs import Facts, Run, latency
from serving import NO_REUSE, Client, timing_ms
from texts import encode
from wire import Connection, Response, plainly

LONG_CLIENTS = 3
CLIFF_SAMPLES = 3
TIMES_CAPACITY = 4
ATTEMPTS = 3


def cliff(run: Run) -> Facts:
    """Requests of several sizes alone, and then while three clients send long ones back to back."""
    bodies = {rows: encode(run.of_rows(rows)) for rows in run.sizes.cliff_rows}
    alone = {rows: run.in_turn([body] * CLIFF_SAMPLES) for rows, body in bodies.items()}
    long_body, long_alone = run.long_alone
    finished = threading.Event()

    def until_finished() -> Iterator[bytes]:
        yield long_body
        while not finished.is_set():
            yield long_body

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(run.at_once, [until_finished() for _ in range(LONG_CLIENTS)])
        try:
            # By then the first of them runs.
            time.sleep((long_alone.ms - long_alone.backend_ms * 0.8) / 1e3)
            beside = {rows: run.in_turn([body] * CLIFF_SAMPLES) for rows, body in bodies.items()}
        finally:
            finished.set()
    longs = sum(asking.result(), [])

    facts: Facts = {}
    different = sum(reply.body != long_alone.body for reply in longs)
    for rows in bodies:
        different += sum(reply.body != alone[rows][0].body for reply in beside[rows])
        times = {"alone": latency(alone[rows]), "beside_long": latency(beside[rows])}
        facts[str(rows)] = times | {
            "worst_times_alone": round(times["beside_long"]["max_ms"] / times["alone"]["p50_ms"], 2)
        }
    return facts | {"long_alone": latency([long_alone]), "long_finished": len(longs), "correct": not different}


class Crowd:
    """Clients that come at random, leave when their patience ends, and try again: at once, or when a 529 says to."""

    def __init__(self, port: int, body: bytes, answer: bytes, patience_seconds: float) -> None:
        headers = [f"{name}: {value}" for name, value in NO_REUSE.items()]
        self.request = plainly("POST", "/v1/systemone", body, *headers)
        self.port = port
        self.answer = answer
        self.patience_seconds = patience_seconds
        self.outcomes = Counter(dict.fromkeys(["delivered", "timed_out", "refused", "wrong"], 0))
        self.delivered_ms = 0.0  # of the device's time

    async def attempt(self) -> Response | None:
        connection = Connection(self.port)
        try:
            await connection.write(self.request)
            return await asyncio.wait_for(connection.read(), self.patience_seconds)
        except TimeoutError:
            return None
        finally:
            connection.close()

    async def client(self) -> None:
        for _ in range(ATTEMPTS):
            response = await self.attempt()
            if response is None:
                self.outcomes["timed_out"] += 1
            elif response.status == 529:
                self.outcomes["refused"] += 1
                await asyncio.sleep(int(response.headers["retry-after"]))
            else:
                self.outcomes["delivered" if response.body == self.answer else "wrong"] += 1
                self.delivered_ms += timing_ms(response.headers, "backend") / int(response.headers["x-hunch-merged"])
                return

    async def come(self, arrivals: list[float], seconds: float) -> None:
        """Starts a client at each of those times, and calls them all off after `seconds`."""
        began = time.perf_counter()
        clients = []
        for arrival in arrivals:
            await asyncio.sleep(began + arrival - time.perf_counter())
            clients.append(asyncio.create_task(self.client()))
        await asyncio.sleep(began + seconds - time.perf_counter())
        for client in clients:
            client.cancel()
        for outcome in await asyncio.gather(*clients, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


def overload(run: Run) -> Facts:
    """Four times the requests that the device can take, beside their retries; and then a long request alone. The
    share of the device's time counts from the start, when the server knows nothing of its clients' patience."""
    body = encode(run.of_rows(run.sizes.baseline_rows))
    alone = run.in_turn([body] * 3)
    alone_seconds = statistics.median(reply.backend_ms for reply in alone) / 1e3
    seconds = 2 * run.sizes.seconds
    arrivals = sorted(
        run.texts.random.uniform(0, seconds) for _ in range(round(TIMES_CAPACITY * seconds / alone_seconds))
    )
    crowd = Crowd(run.server.port, body, alone[0].body, run.sizes.patience * alone_seconds)
    asyncio.run(crowd.come(arrivals, seconds))

    deadline = time.perf_counter() + 10
    while run.server.metric("hunch_queue_requests") and time.perf_counter() < deadline:
        time.sleep(0.01)
    with Client(run.server.port) as client:
        lone = client.send("POST", "/v1/systemone", encode(run.of_rows(run.sizes.long_rows)))
    return {
        "alone": latency(alone),
        "patience_ms": round(crowd.patience_seconds * 1e3),
        "clients": len(arrivals),
        **crowd.outcomes,
        "delivered_share": round(crowd.delivered_ms / 1e3 / seconds, 3),
        "lone_long_status": lone.status,
        "correct": not crowd.outcomes["wrong"] and lone.status == 200,
    }
