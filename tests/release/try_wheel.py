"""Installs a wheel in a fresh virtual environment, and has its `hunch serve` answer the README's request.

It prints the response. The model is a tiny one with random weights, and nothing is downloaded.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
import venv
from pathlib import Path
from typing import Any

README = Path(__file__).resolve().parents[2] / "README.md"
# Long enough for qemu on a busy machine.
DEADLINE_SECONDS = 600


def readme_request() -> str:
    """The body of the README's first curl command."""
    found = re.search(r"^curl \S*/v1/systemone -d '([^']*)'", README.read_text(encoding="utf-8"), re.MULTILINE)
    if not found:
        sys.exit("error: the README has no curl request.")
    return found[1]


def install(wheel: Path, environment: Path) -> Path:
    """Returns the command that the wheel put in the new environment."""
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", str(environment / "bin/python")]
    pip += ["install", "--quiet", "--no-index", "--disable-pip-version-check", "--root-user-action", "ignore"]
    tag = wheel.stem.rpartition("-")[2]
    if not tag.endswith(platform.machine()):
        # pip puts another architecture's wheel only in a plain folder.
        environment /= "foreign"
        pip += ["--platform", tag, "--only-binary", ":all:", "--target", str(environment)]
    subprocess.run([*pip, wheel], check=True)
    return environment / "bin/hunch"


def wait_until_ready(server: subprocess.Popen[str]) -> str:
    """Returns the server's URL."""
    printed = ""
    for line in server.stdout or []:
        printed += line
        if line.startswith("ready:"):
            return re.findall(r"^listening on (\S+)", printed, re.MULTILINE)[0]
    sys.exit(f"error: hunch serve ended before it was ready, after printing:\n{printed}")


def serve_and_ask(hunch: list[str], home: Path, request: str) -> Any:
    """The response. hunch gets no variable but its home, so it cannot lean on the checkout or on a compiler."""
    variables = {"HOME": str(home)}
    synth = [*hunch, "synth", "--tiny", "--like", "d3-ultra-nvfp4", "--out", "tiny"]
    subprocess.run(synth, cwd=home, env=variables, stdout=sys.stderr, check=True, timeout=DEADLINE_SECONDS)
    serve = [*hunch, "serve", "--device", "cpu", "--model", "tiny", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(serve, cwd=home, env=variables, stdout=subprocess.PIPE, text=True) as server:
        deadline = threading.Timer(DEADLINE_SECONDS, server.kill)
        deadline.start()
        try:
            url = wait_until_ready(server)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/v1/systemone", request.encode()) as response:
                return json.load(response)
        finally:
            deadline.cancel()
            server.kill()


def is_answered(question: Any, answer: Any) -> bool:
    """Whether the answer has a probability for each outcome of the question."""
    if question["type"] == "noul":
        return 0 < answer["noul"] < 1
    chances = answer["probabilities"]
    return list(chances) == list(question["criteria"]) and abs(sum(chances.values()) - 1) < 1e-6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("launcher", nargs=argparse.REMAINDER, help="what runs the binary, such as qemu, by its path")
    args = parser.parse_args()

    request = readme_request()
    with tempfile.TemporaryDirectory() as scratch:
        command = install(args.wheel, Path(scratch, "environment"))
        response = serve_and_ask([*args.launcher, str(command)], Path(scratch), request)
    print(json.dumps(response))
    for name, question in json.loads(request)["questions"].items():
        if not is_answered(question, response["answers"][name]):
            sys.exit(f"error: the response does not answer {name}.")


if __name__ == "__main__":
    main()
