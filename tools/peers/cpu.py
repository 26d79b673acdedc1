"""Times hunch and transformers (FP32) in turn on the same cores, on a Llama chat model such as SmolLM2-135M-Instruct.

hunch's time is a whole request over HTTP. transformers is handed the token ids, and computes only the options' logits.
Each request has one question, so that hunch gains nothing from sharing the state.
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parent.parent / "oracle"))
from prompts import Json
from reference import Chat

# Idle OpenMP threads spin for up to 0.2 s, which would be taken from whoever runs next.
REST_SECONDS = 0.25


@contextmanager
def server(hunch: str, folder: Path, threads: int) -> Iterator[str]:
    """Yields the address of a server that is ready."""
    flags = ["--model", str(folder), "--device", "cpu", "--threads", str(threads), "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen([hunch, "serve", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            listening, ready = process.stdout.readline(), process.stdout.readline()
            if not ready.startswith("ready"):
                raise SystemExit("error: hunch serve did not start")
            yield listening.strip().rpartition("//")[2]
        finally:
            process.terminate()


def call(address: str, path: str, body: Json | None = None) -> Any:
    connection = http.client.HTTPConnection(address)
    if body is None:
        connection.request("GET", path)
    else:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    if response.status != http.HTTPStatus.OK:
        raise SystemExit(f"error: {path} gave {response.status}: {answer}")
    return answer


def request_of(model: Chat, rows: int) -> Json:
    """A request of `rows` tokens, or the shortest there is."""

    def padded(words: int) -> Json:
        return {"state": "Go" + " on" * words, "questions": {"q": {"type": "noul", "instructions": "Is it long?"}}}

    return padded(max(0, rows - len(model.prompts(padded(0))[0].tokens)))


def time_ms(run: Callable[[], object]) -> float:
    time.sleep(REST_SECONDS)
    started = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - started)


def measure(model: Chat, address: str, rows: int, repeats: int) -> dict[str, Any]:
    request = request_of(model, rows)
    (prompt,) = model.prompts(request)
    runs: dict[str, Callable[[], Any]] = {
        "hunch": lambda: call(address, "/v1/systemone", request),
        "transformers": lambda: model.logits(prompt),
    }

    # The first run of each is not timed, and shows that both do the same work.
    response, logits = (run() for run in runs.values())
    if response["usage"]["input_tokens"] != len(prompt.tokens):
        raise SystemExit(f"error: hunch read {response['usage']}, but transformers {len(prompt.tokens)} tokens")
    result = {
        "rows": len(prompt.tokens),
        "difference": abs(response["answers"]["q"]["noul"] - logits.softmax(0)[1].item()),
    }

    rounds = [{name: time_ms(run) for name, run in runs.items()} for _ in range(repeats)]
    for name in runs:
        times = [each[name] for each in rounds]
        result[name] = {"median_ms": round(statistics.median(times), 1), "least_ms": round(min(times), 1)}
    return {**result, "ratio": round(result["hunch"]["median_ms"] / result["transformers"]["median_ms"], 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model, as `hunch fetch` prints it")
    parser.add_argument("--hunch", default="target/release/hunch", help="the binary")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rows", type=int, nargs="+", default=[96, 288, 1056])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    model = Chat(arguments.folder)
    with server(arguments.hunch, arguments.folder, arguments.threads) as address:
        info = call(address, "/v1/info")
        report = {key: info[key] for key in ("model", "card", "kernels")}
        report["versions"] = {name: sys.modules[name].__version__ for name in ("torch", "transformers")}
        print(json.dumps(report), flush=True)
        report["passes"] = []
        for rows in arguments.rows:
            report["passes"].append(measure(model, address, rows, arguments.repeats))
            print(json.dumps(report["passes"][-1]), flush=True)
    if arguments.out:
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
