"""Runs ./start.sh as a user with no GPU would, and sends it the README's own curl request.

The model is d3-lite, or its stand-in where the hub refuses that.
"""

import json
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
# Long enough to download either on a slow line.
START_SECONDS = 1800


def curl_in(text):
    """The first curl command that asks a question, and its body."""
    found = re.search(r"^curl [^`]*?/v1/systemone[^`]*?-d '([^']*)'", text, re.MULTILINE)
    assert found, f"there is no curl request in:\n{text}"
    return found[0], json.loads(found[1])


@pytest.fixture(scope="module")
def printed():
    """What a running ./start.sh has printed, up to its curl line."""
    env = {name: value for name, value in os.environ.items() if name != "HUNCH_MODEL"}
    command = [ROOT / "start.sh", "--device", "cpu", "--precision", "exact", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        deadline = threading.Timer(START_SECONDS, server.kill)
        deadline.start()
        try:
            text = ""
            while "\ncurl " not in text:
                line = server.stdout.readline()
                assert line, f"./start.sh ended after printing:\n{text}"
                text += line
            yield text
        finally:
            deadline.cancel()
            server.kill()


def test_the_readmes_request_is_answered(printed):
    command, request = curl_in(README)
    assert ":8015/" in command
    port = re.search(r"^listening on .*:(\d+)$", printed, re.MULTILINE)[1]
    command = command.replace(":8015/", f":{port}/")
    response = json.loads(subprocess.check_output(["bash", "-c", command], env={**os.environ, "no_proxy": "*"}))

    assert (response["model"], response.get("x_demo")) in [("d3-lite", None), ("smollm2-1.7b-instruct", True)]
    assert list(response["answers"]) == list(request["questions"])
    for name, answer in response["answers"].items():
        assert answer["type"] == request["questions"][name]["type"]
        if answer["type"] == "noul":
            assert 0 < answer["noul"] < 1
        else:
            assert sum(answer["probabilities"].values()) == pytest.approx(1)

    # The README shows the stand-in's answer, to three places.
    shown = re.search(r"^```json\n(.*?)^```", README, re.MULTILINE | re.DOTALL)[1]
    shown = json.loads(shown, parse_float=lambda digits: pytest.approx(float(digits), abs=0.001))
    if response["model"] == shown["model"]:
        assert response == shown
