"""Times hunch, and transformers in FP32 and in BF16, in turn on the same cores.

hunch's time is a whole request over HTTP. transformers is handed the token ids, and computes only the options' logits.
Each request has one question, so that hunch gains nothing from sharing the state. The ratio is to the faster type.
"""

import argparse
import functools
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/oracle"))
from families import FAMILIES
from prompts import Json
from reference import Reference
from serving import Client, Server

# Idle OpenMP threads spin for up to 0.2 s, which would be taken from whoever runs next.
REST_SECONDS = 0.25
TYPES = ["fp32", "bf16"]


def request_of(model: Reference, rows: int) -> Json:
    """A request of `rows` tokens, or the shortest there is."""

    def padded(words: int) -> Json:
        return {"state": "Go" + " on" * words, "questions": {"q": {"type": "noul", "instructions": "Is it long?"}}}

    return padded(max(0, rows - len(model.prompts(padded(0))[0].tokens)))


def time_ms(run: Callable[[], object]) -> float:
    time.sleep(REST_SECONDS)
    started = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - started)


def measure(peers: dict[str, Reference], client: Client, rows: int, repeats: int) -> dict[str, Any]:
    """The differences are from the answer of the first of the `peers`."""
    first = next(iter(peers.values()))
    request = request_of(first, rows)
    (prompt,) = first.prompts(request)
    runs: dict[str, Callable[[], Any]] = {"hunch": lambda: json.loads(client.ask(json.dumps(request).encode()).body)}
    runs |= {f"transformers_{name}": functools.partial(peer.logits, prompt) for name, peer in peers.items()}

    # The first run of each is not timed, and shows that all do the same work.
    response, *logits = (run() for run in runs.values())
    if response["usage"]["input_tokens"] != len(prompt.tokens):
        raise SystemExit(f"error: hunch read {response['usage']}, but transformers {len(prompt.tokens)} tokens")
    wanted, *rounded = (first.answers(request, each)[0][1] for each in logits)
    result: dict[str, Any] = {"rows": len(prompt.tokens), "difference": abs(response["answers"]["q"]["noul"] - wanted)}
    if rounded:
        result["transformers_bf16_difference"] = abs(rounded[0] - wanted)

    rounds = [{name: time_ms(run) for name, run in runs.items()} for _ in range(repeats)]
    for name in runs:
        times = [each[name] for each in rounds]
        result[name] = {"median_ms": round(statistics.median(times), 1), "least_ms": round(min(times), 1)}
    ours, *theirs = (result[name]["median_ms"] for name in runs)
    return {**result, "ratio": round(ours / min(theirs), 3)}


def program(name: str) -> Path:
    return Path(shutil.which(name) or name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model, as `hunch fetch` prints it")
    parser.add_argument("--hunch", type=program, default="target/release/hunch", help="the binary")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rows", type=int, nargs="+", default=[160, 288, 1056])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES, help="those of transformers to time")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    flags = ["--device", "cpu", "--threads", str(arguments.threads), "--reuse", "off"]
    with Server(arguments.hunch, arguments.folder, flags) as server, Client(server.port) as client:
        info = server.info()
        peers = {name: FAMILIES[info["family"]](arguments.folder) for name in TYPES if name in arguments.types}
        if "bf16" in peers:
            peers["bf16"].use_bf16()
        report = {key: info[key] for key in ("model", "card", "precision", "kernels")}
        report["versions"] = {name: sys.modules[name].__version__ for name in ("torch", "transformers")}
        print(json.dumps(report), flush=True)
        report["passes"] = []
        for rows in arguments.rows:
            report["passes"].append(measure(peers, client, rows, arguments.repeats))
            print(json.dumps(report["passes"][-1]), flush=True)
    if arguments.out:
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
