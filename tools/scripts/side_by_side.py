"""Times a pass of each model in hunch and in transformers, on the same random checkpoint and the same tokens.

docs/reference/benchmark.md has the method. The peer needs torch with CUDA, transformers 5.17, fla-core and
flash-linear-attention 0.6, and the makers' packages of tests/requirements.txt. A model that fails leaves the others
running, and the exit status is then 1. Flags after `--` go to `hunch serve`.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from checkpoints import Checkpoints

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/oracle"))
from samples import Json, largest_difference, probabilities_of
from serving import Client, Server
from texts import Texts, encode


class Model(NamedTuple):
    family: str
    # Of its files, rounded up.
    gigabytes: float
    # FLA's kernels are compiled for each count.
    value_heads: int


# Each distinct geometry and head. The largest is first, to be written while FLA is tuned.
MODELS = {
    "tern-35b-a3b": Model("tern", 70, 32),
    "d3-edge": Model("d3", 1.3, 16),
    "d3-lite": Model("d3", 1.8, 16),
    "d3-nano": Model("d3", 4.5, 16),
    "d3-mini": Model("d3", 9.2, 32),
    "intern-decision-4b": Model("intern-decision", 9.4, 32),
    "h2o-lightning-4b": Model("h2o-lightning", 9.4, 32),
    "qwen3.5-4b": Model("chat", 9.4, 32),
    "d3-flash": Model("d3", 17, 32),
    "clef-flash": Model("clef", 19.2, 32),
    "d3-ultra": Model("d3", 52.3, 48),
}
# Up to this size, both sides load a model at once.
TWICE_RESIDENT_GB = 25
PASSES = 9
TUNING_SECONDS = 240
PEER_SECONDS = 120
QUESTION = {"type": "noul", "instructions": "Is it?", "criteria": {"true": "1", "false": "0"}}

started = time.monotonic()


def say(*words: object) -> None:
    print(f"{time.monotonic() - started:5.1f} s", *words, flush=True)


def in_peer(function: str, *arguments: object) -> Any:
    return getattr(importlib.import_module("peer"), function)(*arguments)


class PeerProcess:
    """Runs the functions of peer.py. A fault on the GPU spoils only this process."""

    def __init__(self, device: str) -> None:
        others = set(multiprocessing.active_children())
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.software = self.call("begin", device)
        (self.process,) = set(multiprocessing.active_children()) - others

    def call(self, function: str, *arguments: object) -> Future[Any]:
        return self.pool.submit(in_peer, function, *arguments)

    def end(self) -> None:
        self.process.kill()
        self.pool.shutdown()


def tune(value_heads: set[int], rows: list[int], device: str) -> None:
    with contextlib.ExitStack() as ending:
        tunings = []
        for heads in value_heads:
            process = PeerProcess(device)
            ending.callback(process.end)
            tunings += [process.software, process.call("tune", heads, rows, device)]
        for tuning in tunings:
            try:
                tuning.result(TUNING_SECONDS)
            except Exception as error:
                say("FLA was not tuned ahead:", repr(error))
    say("FLA's tuning is over")


def request_of(client: Client, folder: Path, rows: int) -> Json:
    """One question on random words, `rows` tokens in all; or the shortest there is."""
    texts, words = Texts(folder), 2
    request: Json = {"state": texts.words(words), "questions": {"q": QUESTION}}
    words += max(0, rows - json.loads(client.ask(encode(request)).body)["usage"]["input_tokens"])
    return request | {"state": texts.words(words)}


def time_hunch(client: Client, request: Json) -> Json:
    replies = [client.ask(encode(request)) for _ in range(2 + PASSES)][2:]
    response, times = json.loads(replies[0].body), [reply.backend_ms for reply in replies]
    return {
        "rows": response["usage"]["input_tokens"],
        "median_ms": statistics.median(times),
        "all_ms": times,
        "probabilities": probabilities_of(response),
    }


def compared(hunch: Json, peer: Json) -> Json:
    if hunch["rows"] != peer["rows"]:
        raise RuntimeError(f"hunch ran {hunch['rows']} rows, but transformers {peer['rows']}")
    return {
        "transformers": peer,
        "speedup": round(peer["median_ms"] / hunch["median_ms"], 3),
        "difference": largest_difference(hunch["probabilities"], peer["probabilities"]),
    }


class Run:
    def __init__(self, arguments: argparse.Namespace, checkpoints: Checkpoints) -> None:
        self.arguments, self.checkpoints = arguments, checkpoints
        self.peer = None if arguments.no_peer else PeerProcess(arguments.device)
        self.report: Json = {"format": "hunch-side-by-side", "version": 1, "tiny": arguments.tiny, "models": {}}

    def save(self) -> None:
        if self.arguments.out:
            self.arguments.out.write_text(json.dumps(self.report, indent=1) + "\n")

    def measure(self, name: str, folder: Path, found: Json) -> None:
        arguments, peer = self.arguments, self.peer
        load = ("load", folder, MODELS[name].family, arguments.device)
        loading = peer.call(*load) if peer and MODELS[name].gigabytes <= TWICE_RESIDENT_GB else None
        flags = ["--device", arguments.device, "--verify", "none", "--pack-memory", "0", *arguments.flags]
        context = ["--max-context", str(max(*arguments.rows, 1024))]
        with Server(arguments.hunch, folder, [*context, *flags]) as server, Client(server.port) as client:
            found |= {"server": json.loads(server.get("/v1/info")) | {"sha256": None}, "passes": []}
            if loading:
                loading.exception(PEER_SECONDS)
            requests = [request_of(client, folder, rows) for rows in arguments.rows]
            with self.checkpoints.paused():
                found["passes"] += [{"hunch": time_hunch(client, request)} for request in requests]
        self.save()
        say(name, "hunch", *(f"{each['hunch']['median_ms']} ms" for each in found["passes"]))
        if not peer:
            return
        self.report["peer"] = peer.software.result(PEER_SECONDS)
        (loading or peer.call(*load)).result(PEER_SECONDS)
        for request, each in zip(requests, found["passes"], strict=True):
            with self.checkpoints.paused():
                each |= compared(each["hunch"], peer.call("measure", request).result(PEER_SECONDS))
            self.save()
            say(name, "transformers", each["transformers"]["median_ms"], "ms")
        peer.call("unload").result(PEER_SECONDS)

    def all(self) -> None:
        if self.peer and self.arguments.device != "cpu":
            tune({MODELS[name].value_heads for name in self.arguments.models}, self.arguments.rows, "cuda")
        for name in self.arguments.models:
            found: Json = self.report["models"].setdefault(name, {})
            try:
                with self.checkpoints.folder(name) as folder:
                    say(name, "is written")
                    self.measure(name, folder, found)
            except Exception as error:
                found["failed"] = f"{type(error).__name__}: {error}"
                say(name, "failed:", found["failed"], error.__cause__ or "")
                self.recover(is_the_peers_fault=bool(found.get("passes")))
            self.save()

    def recover(self, is_the_peers_fault: bool) -> None:
        if self.peer and not is_the_peers_fault:
            with contextlib.suppress(Exception):
                self.peer.call("unload").result(PEER_SECONDS)
                return
        if self.peer:
            self.peer.end()
            self.peer = PeerProcess(self.arguments.device)


def table(report: Json) -> str:
    lines = ["| Model | Rows | hunch, ms | transformers, ms | Times as fast | Peer's way | Probabilities differ by |"]
    lines.append("|---|---:|---:|---:|---:|---|---:|")
    for name, found in report["models"].items():
        for each in found.get("passes", []):
            beside = "| | |"
            if peer := each.get("transformers"):
                beside = f"{peer['median_ms']:.2f} | {each['speedup']:.2f} | {peer['way']} | {each['difference']:.3f}"
            lines.append(f"| {name} | {each['hunch']['rows']:,} | {each['hunch']['median_ms']:.2f} | {beside} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hunch", type=Path, default=Path("target/release/hunch"), help="the binary")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    parser.add_argument("--rows", type=int, nargs="+", default=[288, 4128])
    parser.add_argument("--no-peer", action="store_true", help="time hunch alone")
    parser.add_argument("--scratch", type=Path, default=Path("/dev/shm"), help="where the checkpoints are written")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json for them, in place of a generated one")
    parser.add_argument("--tiny", action="store_true", help="tiny checkpoints, to try the script")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    parser.add_argument("flags", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.models = list(dict.fromkeys(arguments.models))
    for folder in [arguments.scratch, *([arguments.out.parent] if arguments.out else [])]:
        if not folder.is_dir():
            parser.error(f"there is no folder {folder}")

    synth = [arguments.hunch.absolute(), "synth", *["--tiny"] * arguments.tiny]
    synth += ["--tokenizer", arguments.tokenizer] if arguments.tokenizer else []
    sizes = {name: 0 if arguments.tiny else MODELS[name].gigabytes * 1e9 for name in arguments.models}
    with Checkpoints(synth, sizes, arguments.scratch) as checkpoints:
        run = Run(arguments, checkpoints)
        try:
            run.all()
        finally:
            if run.peer:
                run.peer.end()
            print(table(run.report), flush=True)
    return int(any("failed" in found for found in run.report["models"].values()))


if __name__ == "__main__":
    sys.exit(main())
