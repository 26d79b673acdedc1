"""Measures how a `hunch serve` of its own schedules requests, each figure beside its baseline from the same run.

    python3 tools/scripts/measure.py --model FOLDER --out load.json [-- FLAGS OF SERVE]

The exit status is 1 if a part failed or found a wrong answer.
"""

import argparse
import json
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from measure_reuse import history, question, trace, unshared
from measure_turns import cliff, overload
from options import Options, positive, positives
from runs import Facts, Run, for_seconds, latency
from serving import NO_REUSE, Client, Server
from texts import encode

MOST_ROUNDS_TO_MERGE_IN = 10
MOST_PACKS_TO_EVICT_WITH = 32


def bits(run: Run) -> Facts:
    """Varied requests alone, and then from many clients at once: in two orders, or until each kind has merged."""
    documents = [run.texts.words(max(run.sizes.pack_tokens // share, 1)) for share in (23, 61)]
    with Client(run.server.port) as client:
        client.register("bits", documents[0])
    sources: list[Facts] = [{}, {"knowledge_name": "bits"}, {}, {"knowledge": documents[1]}]
    kinds = {}
    for index in range(32):
        source, questions = sources[index % 4], (1, 2, 1, 5)[index // 4 % 4]
        kind = f"{'one_question' if questions == 1 else 'several'}_{'pack' if source else 'no_pack'}"
        # Only short requests merge, so half are short for certain.
        request = run.texts.varied(8, questions) if index < 16 else run.of_any_length(questions)
        kinds[encode(request, **source)] = kind
    alone = dict(zip(kinds, run.in_turn(kinds), strict=True))
    tallies = {kind: {"compared": 0, "merged": 0, "different": 0} for kind in sorted(set(kinds.values()))}
    for rounds in range(MOST_ROUNDS_TO_MERGE_IN):
        if rounds >= 2 and all(tally["merged"] for tally in tallies.values()):
            break
        order = run.texts.random.sample(list(kinds), len(kinds))
        clients = [order[first :: run.sizes.clients] for first in range(run.sizes.clients)]
        for bodies, replies in zip(clients, run.at_once(clients), strict=True):
            for body, reply in zip(bodies, replies, strict=True):
                tally = tallies[kinds[body]]
                tally["compared"] += 1
                tally["merged"] += reply.merged > 1
                tally["different"] += reply.body != alone[body].body
    distinct = len({json.dumps(json.loads(reply.body)["answers"]) for reply in alone.values()})
    return {
        "requests": len(alone),
        "distinct_answers": distinct,
        **tallies,
        "correct": distinct == len(alone)
        and all(reply.merged == 1 for reply in alone.values())
        and all(tally["merged"] and not tally["different"] for tally in tallies.values()),
    }


def short(run: Run) -> Facts:
    """A short request alone, and then while two clients keep a long one running and another waiting."""
    bodies = [encode(run.of_rows(run.sizes.short_rows)) for _ in range(run.sizes.samples)]
    alone = run.in_turn(bodies)
    long_body, long_alone = run.long_alone
    finished = threading.Event()

    def paced() -> Iterator[bytes]:
        # Sent back to back, each would arrive at the same point of a step.
        for body in cycle(bodies):
            if finished.wait(run.texts.random.uniform(0, 2 * run.sizes.pause_ms / 1e3)):
                return
            yield body

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(run.in_turn, paced())
        try:
            longs = sum(run.at_once([[long_body] * run.sizes.long_rounds] * 2), [])
        finally:
            finished.set()
    shorts = asking.result()
    different = sum(reply.body != first.body for reply, first in zip(shorts, cycle(alone)))
    different += sum(reply.body != long_alone.body for reply in longs)
    began, ended = min(reply.began for reply in longs), max(reply.ended for reply in longs)
    loaded = latency([reply for reply in shorts if began < reply.began < ended])
    return {
        "alone": latency(alone),
        "beside_long": loaded,
        "long_alone": latency([long_alone]),
        "long_finished": len(longs),
        "long_every_ms": round((ended - began) * 1e3 / len(longs), 1),
        "different": different,
        "correct": not different,
    }


def throughput(run: Run) -> Facts:
    """Rows a second as the clients see them, against the engine's own in one request's pass."""
    single = run.in_turn(for_seconds(run.sizes.seconds / 2, [encode(run.of_rows(run.sizes.baseline_rows))]))
    baseline = statistics.median(reply.rows / reply.backend_ms * 1e3 for reply in single)

    def rate(make: Callable[[], Facts]) -> Facts:
        clients = [[encode(make()) for _ in range(16)] for _ in range(run.sizes.clients)]
        replies = sum(run.at_once([for_seconds(run.sizes.seconds, bodies) for bodies in clients]), [])
        seconds = max(reply.ended for reply in replies) - min(reply.began for reply in replies)
        rows_per_second = sum(reply.rows for reply in replies) / seconds
        return latency(replies) | {
            "requests_per_pass": round(len(replies) / sum(1 / reply.merged for reply in replies), 2),
            "rows_per_second": round(rows_per_second),
            "of_baseline": round(rows_per_second / baseline, 3),
        }

    short = rate(lambda: run.of_rows(run.sizes.short_rows))
    mixed = rate(lambda: run.of_any_length(run.texts.random.choice([1, 1, 2, 4])))
    return {
        "baseline": latency(single) | {"rows_per_second": round(baseline)},
        "short": short,
        "mixed": mixed,
    }


def packs(run: Run) -> Facts:
    """The same requests with no knowledge, with it inline and with it by name, taking turns."""
    document = run.texts.words(run.sizes.pack_tokens)
    sources: dict[str, Facts] = {"none": {}, "inline": {"knowledge": document}, "named": {"knowledge_name": "doc"}}
    requests = [run.of_rows(run.sizes.short_rows) for _ in range(run.sizes.samples)]
    with Client(run.server.port) as client:
        built = client.register("doc", document)
        turns = run.in_turn([encode(request, **source) for request in requests for source in sources.values()])
        none, inline, named = turns[0::3], turns[1::3], turns[2::3]
        # A pack holds the system prompt too, so the same request has fewer rows to run. These have as many.
        rows = run.sizes.short_rows + none[0].rows - named[0].rows
        padded = run.in_turn([encode(run.of_rows(rows), **sources["named"]) for _ in requests])
        # When no more packs are held than were built since, the document's is gone.
        for others in range(1, MOST_PACKS_TO_EVICT_WITH + 1):
            client.ask(encode(requests[0], knowledge=run.texts.words(run.sizes.pack_tokens)))
            if run.server.metric("hunch_packs_held") <= others:
                break
        else:
            raise RuntimeError(f"{others} more packs evicted nothing: lower --pack-memory")
        again = [client.ask(encode(request, **sources["named"])) for request in requests[:4]]
    times = {name: latency(replies) for name, replies in zip(sources, (none, inline, named), strict=True)}
    times["named_same_rows"] = latency(padded)
    ratios = {name: round(times[name]["p50_ms"] / times["none"]["p50_ms"], 3) for name in times if name != "none"}
    checks = {
        "held": all(reply.pack == "held" for reply in inline + named),
        "changes_the_answer": all(
            json.loads(a.body)["answers"] != json.loads(b.body)["answers"] for a, b in zip(none, named, strict=True)
        ),
        "inline_equals_named": all(a.body == b.body for a, b in zip(inline, named, strict=True)),
        "rebuilt": again[0].pack == "built",
        "rebuilt_equals_held": all(a.body == b.body for a, b in zip(again, named, strict=False)),
    }
    return {
        "pack_tokens": json.loads(built.body)["pack_tokens"],
        "build_ms": round(built.ms, 1),
        "rebuild_and_answer_ms": round(again[0].ms, 1),
        "packs_to_evict_it": others,
        **times,
        "times_none": ratios,
        **checks,
        "correct": all(checks.values()),
    }


def leaving(run: Run) -> Facts:
    """A long request is abandoned early. Whatever of it still runs delays the long request that follows."""
    body, first = run.long_alone
    # The first of its length is slower, which would hide a delay.
    [alone] = run.in_turn([body])
    with Client(run.server.port) as client:
        client.connection.request("POST", "/v1/systemone", body, NO_REUSE)
        time.sleep((alone.ms - alone.backend_ms * 0.8) / 1e3)
    [following] = run.in_turn([body])
    remaining_ms, delay_ms = alone.backend_ms * 0.8, following.ms - alone.ms
    return {
        "alone_ms": round(alone.ms, 1),
        "following_ms": round(following.ms, 1),
        "delay_ms": round(delay_ms, 1),
        "delay_if_it_ran_on_ms": round(remaining_ms, 1),
        "correct": following.body == first.body,
    }


# The overload comes last, since the server remembers how impatient its clients were.
IN_ORDER = (bits, short, throughput, packs, leaving, trace, question, unshared, history, cliff, overload)
PARTS = {part.__name__: part for part in IN_ORDER}


def parse_arguments() -> argparse.Namespace:
    options = Options(__doc__, "HUNCH_LOAD_")
    options.flag("--model", Path, None, "the model's folder", "HUNCH_MODEL")
    options.flag("--parts", lambda text: text.split(","), ",".join(PARTS), "which to run")
    options.flag("--short-rows", positive, 288, "a short request")
    options.flag("--long-rows", positive, 32_700, "a long request")
    options.flag("--baseline-rows", positive, 4128, "the request that sets the engine's rate, and the mix's longest")
    options.flag("--pack-tokens", positive, 12_288, "the document")
    options.flag("--pack-memory", str, "2GiB", "for the server: room for a few such packs, so that one is evicted soon")
    options.flag("--clients", positive, 16, "at once")
    options.flag("--samples", positive, 40, "short requests for each baseline")
    options.flag("--long-rounds", positive, 2, "long requests from each of two clients")
    options.flag("--pause-ms", positive, 50, "the mean pause between short requests beside the long ones")
    options.flag(
        "--seconds", float, 4, "for each rate and each size that shares nothing; the overload takes twice this"
    )
    options.flag("--step-tokens", positive, 200, "what each step adds to a trace")
    options.flag("--unshared-rows", positives, "1100,4128,32700", "requests that share nothing")
    options.flag("--cliff-rows", positives, "288,1900,2300,4128,8192", "requests beside three clients of long ones")
    options.flag("--patience", float, 10, "how long the overload's clients wait, in times a request alone")
    options.add_argument("flags", nargs="*", help="after --: more flags for `hunch serve`")
    arguments = options.parse_args()
    if arguments.model is None or not (arguments.model / "tokenizer.json").is_file():
        options.error("--model must be a model's folder; `hunch fetch` prints one")
    if unknown := set(arguments.parts) - set(PARTS):
        options.error(f"no part is named {' or '.join(sorted(unknown))}; the parts are {', '.join(PARTS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    results: dict[str, Facts] = {}

    def record(name: str, facts: Facts) -> None:
        results[name] = facts
        print(name, json.dumps(facts, default=str), flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(results, indent=1, default=str) + "\n")

    with Server(
        arguments.binary, arguments.model, ["--pack-memory", arguments.pack_memory, *arguments.flags]
    ) as server:
        sizes = {name: value for name, value in vars(arguments).items() if not isinstance(value, Path | None)}
        record("setup", server.info() | sizes)
        run = Run(server, arguments)
        for name in arguments.parts:
            began = time.perf_counter()
            try:
                facts = PARTS[name](run)
            except Exception as error:
                facts = {"correct": False, "failed": repr(error), "server_said": server.last_words()}
            record(name, facts | {"seconds": round(time.perf_counter() - began, 1)})
    return 0 if all(facts.get("correct", True) for facts in results.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
