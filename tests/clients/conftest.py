import contextlib
import functools
import os
import select
import subprocess
import time
from json import dumps
from pathlib import Path

import pytest
from live import REQUEST, ROOT, SLOW_STATE, serving


@pytest.fixture(scope="session", autouse=True)
def hunch():
    """The binary, on the CPU. The developer's settings, keys and proxies reach neither it nor a client."""
    binary = Path(os.environ.get("HUNCH_BIN", ROOT / "target/release/hunch")).resolve()
    assert binary.exists(), f"{binary} is missing: run `cargo build --release`, or set HUNCH_BIN"
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HUNCH_", "TYPESAFE_", "OPENAI_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("HUNCH_DEVICE", "cpu")
        patch.setenv("HUNCH_THREADS", "1")
        # Both SDKs default to a hosted service. A client that is given no address fails here instead.
        patch.setenv("TYPESAFE_BASE_URL", "unset://")
        patch.setenv("OPENAI_BASE_URL", "unset://")
        yield binary


@pytest.fixture(scope="session")
def tiny(hunch, tmp_path_factory):
    """Gives the folder of a tiny random checkpoint in a catalogued model's format, or of the far cheaper `micro`."""

    @functools.cache
    def synthesize(like):
        folder = tmp_path_factory.mktemp("model") / f"tiny-{like}"
        subprocess.run([hunch, "synth", "--tiny", "--like", like, "--out", folder], check=True)
        return folder

    return synthesize


@pytest.fixture(scope="session")
def serve(hunch, tiny):
    """Gives the server with these flags, which tests share."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start(*flags, like="d3-ultra-nvfp4"):
            return servers.enter_context(serving([hunch, "serve", "--model", tiny(like), *flags]))

        yield start


@pytest.fixture(scope="session")
def server(serve):
    return serve()


@pytest.fixture(scope="session")
def guarded(serve):
    return serve("--api-key", "first-key,second-key", "--alias", "house-model", "--alias", "acme/judge:v2")


@pytest.fixture(scope="session")
def narrow(serve):
    return serve("--max-queue", "1")


@pytest.fixture
def blocker(narrow):
    """The connection whose request fills `narrow`'s queue until it is closed."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with contextlib.closing(narrow.connect()) as connection:
            connection.request("POST", "/v1/systemone", dumps({**REQUEST, "state": SLOW_STATE}))
            # It gets a 529 itself while an earlier test's request is still being dropped.
            if not select.select([connection.sock], [], [], 0.1)[0] and narrow.post(REQUEST).status == 529:
                yield connection
                return
        time.sleep(0.05)
    pytest.fail("the slow request never took the queue's place")


@pytest.fixture
def handbook(server):
    """The text of the document registered as `handbook`."""
    text = "A gate that swings is not shut."
    assert server.send("PUT", "/v1/knowledge/handbook", {"text": text}).status == 200
    yield text
    assert server.send("DELETE", "/v1/knowledge/handbook").status == 200
