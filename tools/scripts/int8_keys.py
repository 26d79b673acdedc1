"""Measures what INT8 keys add to a precision's error, on a GPU, against `exact`.

Each state is a long stretch of Python's language reference, under choice questions of random words. The errors are of
the options' logits, less their mean. Flags after `--` go to the two servers that are not `exact`. The exit status is 1
if INT8 keys add a tenth or more.
"""

import json
import math
import statistics
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from options import Options, positive
from serving import Client, Server
from texts import Texts, encode

MOST_RATIO = 1.1
QUESTIONS = 32
OPTIONS = 16
COMMON_FLAGS = ["--verify", "none", "--images", "off", "--reuse", "off"]


def requests(model: Path, states: int, characters: int) -> list[bytes]:
    texts = Texts(model)
    reference = "\n".join(dict.fromkeys(topics.values()))
    if states * characters > len(reference):
        raise SystemExit(f"error: the text has only {len(reference)} characters for all the states")

    def question() -> dict[str, Any]:
        criteria = dict.fromkeys(texts.random.sample(texts.vocabulary, OPTIONS))
        return {"type": "choice", "instructions": texts.words(4), "criteria": criteria}

    def request(first: int) -> bytes:
        questions = {f"q{index}": question() for index in range(QUESTIONS)}
        return encode({"state": reference[first : first + characters], "questions": questions})

    return [request(state * characters) for state in range(states)]


def ask(binary: Path, model: Path, flags: list[str], bodies: list[bytes]) -> tuple[list[float], dict[str, Any]]:
    """Every option's centred logit, and what the server says of itself."""
    logits: list[float] = []
    with Server(binary, model, [*COMMON_FLAGS, *flags]) as server, Client(server.port) as client:
        replies = [client.ask(body) for body in bodies]
        info = server.info() | {"rows": [reply.rows for reply in replies]}
    for reply in replies:
        for answer in json.loads(reply.body)["answers"].values():
            logs = [math.log(probability) for probability in answer["probabilities"].values()]
            logits += [log - statistics.fmean(logs) for log in logs]
    return logits, info


def main() -> int:
    options = Options(__doc__, "HUNCH_INT8_")
    options.flag("--model", Path, None, "the model's folder", "HUNCH_MODEL")
    options.flag("--states", positive, 3, "how many to ask about")
    options.flag("--characters", positive, 80_000, "of each state")
    options.add_argument("flags", nargs="*", help="after --: more flags for `hunch serve`")
    arguments = options.parse_args()
    if arguments.model is None:
        options.error("--model must be a model's folder; `hunch fetch` prints one")

    bodies = requests(arguments.model, arguments.states, arguments.characters)
    exact, _ = ask(arguments.binary, arguments.model, ["--precision", "exact"], bodies)
    errors = {}
    for switch in ("off", "on"):
        logits, info = ask(arguments.binary, arguments.model, [*arguments.flags, "--int8-keys", switch], bodies)
        errors[switch] = math.dist(logits, exact) / math.sqrt(len(exact))
    ratio = errors["on"] / errors["off"]
    report = json.dumps(info | {"logits": len(exact), "rms_errors": errors, "ratio": ratio}, indent=1)
    print(report)
    if arguments.out:
        arguments.out.write_text(report + "\n")
    return 0 if ratio < MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
