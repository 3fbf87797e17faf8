"""The client against a scripted server, on a clock that only its own pauses move."""

import json
import os
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import headway
from headway.client import api, retry, route
from headway.client.transport import BlockingTransport, Transport
from tests.support.clips import noise
from tests.support.server import npy

DROP, HANG = "drop", "hang"


def problem(status, code="scripted", **headers):
    return status, {"title": "", "status": status, "code": code, "detail": f"told {status}"}, headers


def listing(state):
    model = {"name": "m", "default": True, "family": "goal", "needs": [], "has_success": False, "golden": None}
    model["depends_on_later_frames"] = False
    return 200, {"models": [model | {"state": state, "detail": "why", "device": "cpu", "dtype": "float32"}]}, {}


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(self, seconds):
        taken.append(seconds)

    clock = SimpleNamespace(monotonic=lambda: 1 + sum(taken), time=time.time)
    for transport in (Transport, BlockingTransport):
        monkeypatch.setattr(transport, "sleep", sleep)
    for module in (api, retry):
        monkeypatch.setattr(module, "time", clock)
    return taken


@pytest.fixture
def scripted(pauses):
    """Gives each of `replies` in turn, and then the last for ever."""
    script, over = SimpleNamespace(replies=[], bodies=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script.bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            script.path, reply = self.path, script.replies[min(len(script.bodies), len(script.replies)) - 1]
            if reply == HANG:
                over.wait()
            elif reply != DROP:
                status, body, headers = reply
                data = json.dumps(body).encode()
                self.protocol_version = "HTTP/1.1"
                self.send_response_only(status)
                for name, value in {"Content-Length": len(data), "Connection": "close", **headers}.items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(data)

        do_POST = do_CONNECT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.005,)).start()
        script.url = f"http://127.0.0.1:{http.server_port}"
        yield script
        over.set()
        http.shutdown()


def test_each_retry_sends_the_whole_upload_after_a_longer_pause(connect, scripted, pauses, server, tmp_path):
    frames = noise(3)
    (tmp_path / "clip.mp4").write_bytes(b"a video")
    reply = server.progress(frames, task="a")
    for source, sent in ((frames, npy(frames)), (tmp_path / "clip.mp4", b"a video")):
        scripted.replies = [problem(429), DROP, problem(503), (502, "a proxy's page", {}), (200, reply, {})]
        del scripted.bodies[:], pauses[:]
        assert connect(scripted.url).progress(source, "a").progress.tolist() == reply["progress"]
        assert [sent in body for body in scripted.bodies] == [True] * 5
        assert len(pauses) == 4 and pauses == sorted(pauses)


def test_retry_after_is_honoured_as_seconds_or_a_date(connect, scripted, pauses):
    asked = "7", formatdate(time.time() + 100, usegmt=True), "soon"
    scripted.replies = [*(problem(503, Retry_After=value) for value in asked), listing("ready")]
    connect(scripted.url).models()
    assert 7 <= pauses[0] < 8 and 50 < pauses[1] < 101 and pauses[2] < 1


def test_retries_end_with_the_servers_own_error(connect, scripted, pauses, caplog):
    scripted.replies = [problem(429, "overloaded")]
    with pytest.raises(headway.Overloaded, match="told 429"):
        connect(scripted.url, retry_seconds=20).models()
    assert 20 - retry.LONGEST_PAUSE <= sum(pauses) <= 20
    assert caplog.text.count("told 429") == 1


def test_running_out_of_memory_is_tried_once_more(connect, scripted):
    scripted.replies = [problem(429), problem(503, "out_of_memory")]
    with pytest.raises(headway.Unavailable):
        connect(scripted.url).models()
    assert len(scripted.bodies) == 3


@pytest.fixture
def proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return monkeypatch.setenv


def test_this_machine_is_never_reached_through_a_proxy(connect, scripted, server, proxies):
    scripted.replies = [(403, "the proxy", {})]
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        proxies(name, scripted.url)
    client = connect(server.url)
    with client.stream("a") as stream:
        assert stream.info.model == client.models()[0].name
    assert not scripted.bodies


@pytest.mark.parametrize("name", ["absent.pem", "text.pem"])
def test_certificates_that_cannot_be_read_are_named(connect, tmp_path, monkeypatch, name):
    (tmp_path / "text.pem").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
    with pytest.raises(headway.ConfigError, match="SSL_CERT_FILE"):
        connect("https://localhost")


def test_requests_and_streams_take_the_same_proxy(connect, scripted, server, proxies, monkeypatch):
    monkeypatch.setattr(route, "_is_this_machine", lambda host: False)
    scripted.replies = [(403, "the proxy", {})]
    proxies("https_proxy", scripted.url)
    with connect(server.url).stream("a"):
        assert not scripted.bodies
    proxies("http_proxy", scripted.url)
    with pytest.raises(headway.Forbidden):
        connect(server.url).models()
    with pytest.raises(headway.Unreachable, match="NO_PROXY"):
        connect(server.url, retry_seconds=0).stream("a").__enter__()
    assert len(scripted.bodies) == 2
    proxies("http_proxy", "ftp://me:secret@127.0.0.1")
    with pytest.raises(headway.ConfigError, match="malformed"):
        connect(server.url)
    proxies("no_proxy", "127.0.0.1")
    assert connect(server.url).models()


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (problem(401), headway.Unauthorized),
        (problem(403), headway.Forbidden),
        (problem(404, "not_found"), headway.RequestError),
        (problem(413), headway.TooLarge),
        (problem(422, "damaged"), headway.MediaError),
        (problem(500, "not_finite"), headway.ScoringError),
        (problem(503, Retry_After="3600"), headway.Unavailable),
        ((413, "a proxy's page", {}), headway.TooLarge),
        ((404, "another site", {}), headway.BadReply),
        ((200, "another site", {}), headway.BadReply),
        (HANG, headway.TimedOut),
    ],
)
def test_what_a_retry_cannot_mend_is_raised_at_once(connect, scripted, pauses, reply, kind):
    scripted.replies = [reply]
    with pytest.raises(headway.HeadwayError) as caught:
        connect(scripted.url, timeout=0.3 if reply == HANG else 600).models()
    assert (type(caught.value), pauses) == (kind, [])


def test_an_address_that_never_answered_fails_soon(connect, pauses):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        client = connect(f"127.0.0.1:{bound.getsockname()[1]}")
        for call in (client.models, client.stream("a").__enter__):
            del pauses[:]
            with pytest.raises(headway.Unreachable, match="headway serve"):
                call()
            assert 0 < sum(pauses) <= retry.NEVER_REACHED_SECONDS


def test_a_stream_retries_a_proxys_refusal_and_keeps_the_path_prefix(connect, scripted):
    scripted.replies = [(503, "no upstream", {}), DROP, (401, "who?", {})]
    with pytest.raises(headway.Unauthorized), connect(f"{scripted.url}/headway").stream("a"):
        pass
    assert (len(scripted.bodies), scripted.path) == (3, "/headway/stream")


def test_wait_ready_outlasts_a_start_but_not_a_failure(connect, scripted, pauses):
    client = connect(scripted.url)
    scripted.replies = [DROP, problem(503), listing("loading"), listing("ready"), listing("failed"), listing("loading")]
    assert (client.wait_ready().state, len(pauses)) == ("ready", 3)
    with pytest.raises(headway.Unavailable, match=r"out of service\. why"):
        client.wait_ready()
    with pytest.raises(headway.TimedOut, match=r"after 2 s.*why"):
        client.wait_ready(2)
