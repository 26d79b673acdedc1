"""tools/deploy/haproxy.cfg as shipped, with a real HAProxy in front of two replicas that share a knowledge folder."""

import gzip
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import pytest
from serving import LOOPBACK, Client, Server
from texts import Texts, encode

BUFFER_BYTES = 2**20
DOCUMENTS = 16


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_proxy(stack, haproxy, config, replica_ports, folder):
    listener = stack.enter_context(socket.create_server((LOOPBACK, 0)))
    port = listener.getsockname()[1]
    addresses = {f"HUNCH_REPLICA_{at}": f"{LOOPBACK}:{port}" for at, port in enumerate(replica_ports, 1)}
    proxy = subprocess.Popen(
        [haproxy, "-db", "-f", config],
        env=os.environ | addresses | {"HUNCH_PROXY_BIND": f"fd@{listener.fileno()}"},
        pass_fds=[listener.fileno()],
        stdout=stack.enter_context(open(folder / "haproxy.log", "w")),
    )
    stack.callback(proxy.wait)
    stack.callback(proxy.kill)
    listener.close()
    return port


class Fleet:
    def __init__(self, stack, haproxy, config, binary, model, folder):
        # Each replica answers under a name of its own, and to `jev-latest`.
        self.names = ["first", "second"]
        for name in self.names:
            (folder / name).mkdir()
            for file in model.iterdir():
                (folder / name / file.name).symlink_to(file)
        (folder / "knowledge").mkdir()
        flags = ["--device", "cpu", "--threads", "1", "--knowledge-dir", str(folder / "knowledge")]
        self.start = lambda name, port=0: stack.enter_context(Server(binary, folder / name, flags, port))
        self.replicas = {name: self.start(name) for name in self.names}
        self.texts = Texts(model)

        self.port = start_proxy(stack, haproxy, config, [replica.port for replica in self.replicas.values()], folder)
        self.client = stack.enter_context(Client(self.port))
        self.client.expect("GET", "/health")

    def request(self, **more):
        return encode(self.texts.plain(8), **more)

    def register_documents(self):
        names = [f"doc-{index}.v1" for index in range(DOCUMENTS)]
        for name in names:
            assert json.loads(self.client.register(name, self.texts.words(30)).body)["pack"] == "built"
        return names

    def builds(self):
        return [replica.metric("hunch_pack_builds_total") for replica in self.replicas.values()]


@pytest.fixture
def fleet(program, root, binary, model, tmp_path):
    with ExitStack() as stack:
        yield Fleet(stack, program("haproxy"), root / "tools/deploy/haproxy.cfg", binary, model, tmp_path)


def replica_of(reply):
    return json.loads(reply.body)["model"]


def answers_of(reply):
    return json.loads(reply.body)["answers"]


def test_a_named_pack_is_built_once_and_its_requests_find_it(fleet):
    names = fleet.register_documents()
    for name in names:
        body = fleet.request(knowledge_name=name)
        replies = [
            fleet.client.ask(body),
            fleet.client.ask(body),
            fleet.client.ask(iter([body[:-9], body[-9:]])),
            fleet.client.ask(body, {"Expect": "100-continue", "Content-Encoding": "identity"}),
            fleet.client.ask(gzip.compress(body), {"Content-Encoding": "gzip", "X-Hunch-Pack": name}),
            fleet.client.ask(fleet.request(padding="x" * (BUFFER_BYTES - 20_000), knowledge_name=name)),
            fleet.client.ask(fleet.request(padding="x" * BUFFER_BYTES, knowledge_name=name), {"X-Hunch-Pack": name}),
            fleet.client.ask(fleet.request(state={"knowledge_name": "other"}, knowledge=None, knowledge_name=name)),
            fleet.client.ask(fleet.request(state=json.loads("[" * 60 + "]" * 60), knowledge_name=name)),
            fleet.client.ask(fleet.request(padding=[{"a": ["]\\", 1.5]}] * 20_000, knowledge_name=name)),
            fleet.client.ask(b"\xef\xbb\xbf" + json.dumps(json.loads(body), indent=2).encode()),
            fleet.client.ask(fleet.request(knowledge_name=name, padding="x" * BUFFER_BYTES)),
        ]
        assert [reply.pack for reply in replies] == ["held"] * len(replies)
    assert sum(fleet.builds()) == len(names) and all(fleet.builds())


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_an_inline_pack_is_built_once_and_its_requests_find_it(fleet, ensure_ascii):
    documents = [f'"é\U0001f600"\n{fleet.texts.words(30)}' for _ in range(DOCUMENTS)] + ["It\u2019s long.\n" * 400]
    for document in documents:
        requests = [fleet.texts.plain(8) | {"knowledge_name": None, "knowledge": document} for _ in range(4)]
        requests[1] = dict(reversed(requests[1].items()))
        bodies = [json.dumps(request, ensure_ascii=ensure_ascii).encode() for request in requests]
        assert [fleet.client.ask(body).pack for body in bodies] == ["built", "held", "held", "held"]
    assert sum(fleet.builds()) == len(documents) and all(fleet.builds())


def test_a_named_trace_stays_on_one_replica_whatever_its_knowledge(fleet):
    homes = set()
    for trace in range(DOCUMENTS):
        bodies = [fleet.request(), fleet.request(), fleet.request(knowledge="Be fair."), fleet.request(knowledge="Be.")]
        [home] = {replica_of(fleet.client.ask(body, {"X-Hunch-Trace": f"run {trace}"})) for body in bodies}
        homes.add(home)
    assert homes == set(fleet.names)


def test_requests_with_no_pack_to_be_seen_are_balanced_and_answered(fleet):
    fleet.client.register("doc", "A document.")
    named = fleet.request(knowledge_name="doc")
    for body, headers in [
        (fleet.request(), {}),
        (fleet.request(state={"knowledge": "In the state.", "text": '"}, "knowledge": "x"'}, knowledge=None), {}),
        (gzip.compress(named), {"Content-Encoding": "gzip"}),
        (fleet.request(padding="x" * BUFFER_BYTES, knowledge_name="doc"), {}),
    ]:
        replies = [fleet.client.ask(body, headers) for _ in range(40)]
        shares = Counter(map(replica_of, replies))
        assert min(shares[name] for name in fleet.names) >= 10, shares
        assert all(answers_of(reply) == answers_of(replies[0]) for reply in replies)


def test_bad_input_gets_the_replicas_refusal(fleet):
    for body in [b"", b"\0", b'{"a": ' + b"[" * 500_000, b'{"' + b"\\" * 500_001, b'{"knowledge_name": "']:
        reply = fleet.client.send("POST", "/v1/systemone", body)
        assert (reply.status, json.loads(reply.body)["detail"]["error_type"]) == (400, "api_usage_error")


@contextmanager
def load(fleet, expected, clients=16):
    """Counts the answers by replica. Its clients never retry, and any response but the right one is an error."""
    served, finished = Counter(), threading.Event()

    def ask(first):
        bodies = list(expected)
        with Client(fleet.port) as client:
            for body in cycle(bodies[first:] + bodies[:first]):
                reply = client.ask(body)
                assert answers_of(reply) == expected[body]
                served[replica_of(reply)] += 1
                if finished.is_set():
                    return

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(ask, first) for first in range(clients)]
        try:
            yield served
        finally:
            finished.set()
            for future in futures:
                future.result()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)])
def test_stopping_a_replica_under_load_loses_no_request(fleet, stop, status):
    bodies = [fleet.request(knowledge_name=name) for name in fleet.register_documents()]
    bodies += [fleet.request(knowledge=fleet.texts.words(30)) for _ in range(4)]
    bodies += [fleet.request() for _ in range(8)] + [fleet.request(padding="x" * (BUFFER_BYTES - 20_000))]
    fleet.texts.random.shuffle(bodies)
    expected = {body: answers_of(fleet.client.ask(body)) for body in bodies}
    victim = fleet.replicas["first"]
    with load(fleet, expected) as served:
        wait_until(lambda: min(served["first"], served["second"]) > 50)
        # Paused for a moment, it is sure to have requests in hand.
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        victim.process.send_signal(stop)
        victim.process.send_signal(signal.SIGCONT)
        assert victim.process.wait(20) == status
        before = served["second"]
        wait_until(lambda: served["second"] > before + 200)
        before = served["first"]
        fleet.start("first", victim.port)
        wait_until(lambda: served["first"] > before + 50)


def test_a_replica_hears_that_a_client_has_left_the_proxy(fleet):
    replicas = fleet.replicas.values()
    with Client(fleet.port) as client:
        client.connection.request("POST", "/v1/systemone", encode(fleet.texts.plain(30_000)))
        wait_until(lambda: any(replica.metric("hunch_queue_requests") for replica in replicas))
    wait_until(lambda: not any(replica.metric("hunch_queue_requests") for replica in replicas))
    statuses = [re.findall(rb'systemone",status="(\d+)"} (\d+)', replica.get("/metrics")) for replica in replicas]
    assert sum(statuses, []) == [(b"499", b"1")]


def test_keyless_replicas_answer_under_the_proxys_name_and_to_no_foreign_page(fleet):
    own, rebound = f"{LOOPBACK}:{fleet.port}", f"rebound.example:{fleet.port}"
    for headers, status in [
        ({"Host": "hunch.example"}, 200),
        ({"Origin": f"http://{own}", "User-Agent": "Mozilla/5.0"}, 200),
        ({"Origin": "https://page.example"}, 403),
        ({"Host": rebound, "Origin": f"http://{rebound}"}, 403),
        ({"Host": rebound, "User-Agent": "Mozilla/5.0"}, 403),
    ]:
        assert fleet.client.send("POST", "/v1/systemone", fleet.request(), headers).status == status, headers


def test_the_proxys_own_page_works_beyond_loopback(program, root, binary, model, tmp_path):
    # The test stays on loopback, so the file is told that another address is the only one there.
    config = tmp_path / "haproxy.cfg"
    config.write_text((root / "tools/deploy/haproxy.cfg").read_text().replace("dst 127.0.0.0/8", "dst 127.0.0.2"))
    with ExitStack() as stack:
        replica = stack.enter_context(Server(binary, model, ["--device", "cpu", "--threads", "1"]))
        client = stack.enter_context(
            Client(start_proxy(stack, program("haproxy"), config, [replica.port] * 2, tmp_path))
        )
        for origin, status in [("https://hunch.example", 200), ("https://page.example", 403)]:
            headers = {"Host": "hunch.example", "Origin": origin, "User-Agent": "Mozilla/5.0"}
            assert client.send("GET", "/v1/knowledge", None, headers).status == status, origin


def test_a_document_is_routed_by_its_name_however_its_path_is_spelled(fleet):
    for name in fleet.register_documents():
        assert fleet.client.expect("PUT", f"//knowledge/{name}/", b'{"text": "Again."}')
        assert fleet.client.ask(fleet.request(knowledge_name=name)).pack == "held"


def test_a_request_that_gets_a_500_reaches_one_replica(program, root, tmp_path):
    asked = []

    class Failing(BaseHTTPRequestHandler):
        def do_GET(self, status=200):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.do_GET(500)

    with ExitStack() as stack:
        replicas = [stack.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Failing)) for _ in range(2)]
        for replica in replicas:
            threading.Thread(target=replica.serve_forever).start()
            stack.callback(replica.shutdown)
        ports = [replica.server_port for replica in replicas]
        port = start_proxy(stack, program("haproxy"), root / "tools/deploy/haproxy.cfg", ports, tmp_path)
        assert stack.enter_context(Client(port)).send("POST", "/v1/systemone", b"{}").status == 500
    assert asked == [b"{}"]
