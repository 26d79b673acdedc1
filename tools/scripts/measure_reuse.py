"""The parts of measure.py that reuse states. Each compares its answers with those that reuse nothing."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence

from runs import Facts, Run, latency
from serving import Reply
from texts import encode

TRACE_QUESTIONS = 16
WARM_REQUESTS = 5
# What a step's brackets and keys take beside its words, at most.
STEP_SYNTAX_TOKENS = 48
MOST_STATES_TO_EVICT_WITH = 8
MOST_ROUNDS_TO_MERGE_IN = 10


def step(run: Run, tokens: int) -> Facts:
    return {"output": run.texts.words(tokens)}


def state_tokens(run: Run, questions: Facts, spare_tokens: int) -> int:
    """The words of a state that leaves a long request room for these questions, and so many tokens more."""
    [probe] = run.in_turn([encode({"state": [step(run, 1)], "questions": questions})])
    if (tokens := run.sizes.long_rows - probe.rows - spare_tokens) < 1:
        raise ValueError(f"--long-rows leaves no room for a state beside {probe.rows + spare_tokens} other rows")
    return tokens


def cold_and_warm(run: Run, bodies: Sequence[bytes]) -> Facts:
    """Sends the bodies in turn, and then the last again with no reuse, which is the baseline."""
    first, *warm = run.in_turn(bodies, reuses=True)
    [cold] = run.in_turn(bodies[-1:])
    warm_facts = latency(warm) | {"reused_rows": statistics.median_low(reply.reused_rows for reply in warm)}
    return {
        "first": latency([first]),
        "cold": latency([cold]),
        "warm": warm_facts,
        "of_cold": round(warm_facts["p50_ms"] / cold.ms, 4),
        "correct": cold.body == warm[-1].body,
    }


def trace(run: Run) -> Facts:
    """A long trace that grows by a step at a time, under the same questions."""
    questions = {f"q{index}": run.texts.question("noul") for index in range(TRACE_QUESTIONS)}
    growth_tokens = WARM_REQUESTS * (run.sizes.step_tokens + STEP_SYNTAX_TOKENS)
    steps = [step(run, state_tokens(run, questions, growth_tokens))]
    steps += [step(run, run.sizes.step_tokens) for _ in range(WARM_REQUESTS)]
    bodies = [encode({"state": steps[:count], "questions": questions}) for count in range(1, len(steps) + 1)]
    return cold_and_warm(run, bodies)


def question(run: Run) -> Facts:
    """One long state, under a new question each time."""
    asked = [{"q": run.texts.question("noul")} for _ in range(1 + WARM_REQUESTS)]
    state = [step(run, state_tokens(run, asked[0], 0))]
    return cold_and_warm(run, [encode({"state": state, "questions": questions}) for questions in asked])


def unshared(run: Run) -> Facts:
    """What it costs to keep states that no later request has a use for. Each is sent with reuse and without, and the
    two take turns to go first."""
    facts: Facts = {"correct": True}
    for rows in run.sizes.unshared_rows:
        deadline = time.perf_counter() + run.sizes.seconds
        pairs: list[dict[bool, Reply]] = []
        while len(pairs) < 2 or time.perf_counter() < deadline:
            body = encode(run.of_rows(rows))
            order = (True, False) if len(pairs) % 2 else (False, True)
            pairs.append({reuses: run.in_turn([body], reuses)[0] for reuses in order})
        on, off = (latency([pair[reuses] for pair in pairs]) for reuses in (True, False))
        times_off = statistics.mean(pair[True].ms for pair in pairs) / statistics.mean(pair[False].ms for pair in pairs)
        facts[str(rows)] = {"on": on, "off": off, "times_off": round(times_off, 4)}
        facts["correct"] &= all(pair[True].body == pair[False].body and not pair[True].reused_rows for pair in pairs)
    return facts | {"evicted_rows": round(run.server.metric("hunch_state_evicted_rows_total"))}


def history(run: Run) -> Facts:
    """A state of the baseline's length as it grows, is edited, is asked by several at once and is evicted. The counts
    are of the answers that came about in each way."""
    steps = [step(run, run.sizes.baseline_rows // 4) for _ in range(5)]
    edited = [*steps[:3], step(run, run.sizes.baseline_rows // 4)]
    states = [steps[:4], steps, edited, edited, steps]
    bodies = [encode(run.texts.varied(1, 2), state=state) for state in states]
    together = [encode(run.texts.varied(1, 1), state=steps) for _ in range(6)]
    wanted = dict(zip(bodies + together, run.in_turn(bodies + together), strict=True))
    ways = Counter(dict.fromkeys(["cold", "warm", "partly_warm", "merged", "evicted", "different"], 0))

    def compare(body: bytes, reply: Reply) -> None:
        ways["different"] += reply.body != wanted[body].body
        ways["merged"] += reply.merged > 1 and reply.reused_rows > 0
        if not reply.reused_rows:
            ways["cold"] += 1
        else:
            ways["warm" if reply.rows < reply.reused_rows / 2 else "partly_warm"] += 1

    # A state that parts from the first early on is given a kept point there, which the next one goes on from.
    early = [encode(run.texts.varied(1, 1), state=[steps[0], step(run, run.sizes.baseline_rows)]) for _ in range(2)]
    wanted |= dict(zip(early, run.in_turn(early), strict=True))
    for body, reply in zip(bodies + early, run.in_turn(bodies + early, reuses=True), strict=True):
        compare(body, reply)
    for _ in range(MOST_ROUNDS_TO_MERGE_IN):
        for body, [reply] in zip(together, run.at_once([[body] for body in together], reuses=True), strict=True):
            compare(body, reply)
        if ways["merged"]:
            break

    # Other states push it out if they are reused too. Each try makes it recent again, so each has more of them.
    for others in range(1, MOST_STATES_TO_EVICT_WITH + 1):
        for _ in range(others):
            run.in_turn([encode(run.of_rows(run.sizes.long_rows))] * 2, reuses=True)
        [reply] = run.in_turn(bodies[:1], reuses=True)
        compare(bodies[0], reply)
        if not reply.reused_rows:
            ways["evicted"] += 1
            break
    return {
        **ways,
        "correct": not ways["different"] and all(ways[way] for way in ("cold", "warm", "merged", "evicted")),
    }
