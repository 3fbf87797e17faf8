"""What the production tests do to a server, and what they read off it."""

import http.client
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks import launch
from tests.support.clips import noise

FAULTY = [sys.executable, str(Path(__file__).with_name("faulty.py"))]
TASK = "open the drawer"
CLIP = noise(2)
MB = 10**6
until = partial(launch.until, seconds=30)


def form(**parts):
    """The content type and the body of a form. Bytes are files, and a list repeats its field."""
    listed = [(name, each) for name, value in parts.items() for each in (value if isinstance(value, list) else [value])]
    files = [(name, ("file", each) if isinstance(each, bytes) else (None, str(each))) for name, each in listed]
    kind = "multipart/form-data; boundary=headway-test-boundary"
    return kind, httpx.Request("POST", "http://127.0.0.1", files=files, headers={"content-type": kind}).read()


def post(server, route="/progress", headers=None, **parts):
    kind, body = form(**parts)
    return server.http.post(route, content=body, headers={"content-type": kind, **(headers or {})})


def dial(server):
    url = httpx.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=60)


def begin_upload(server, length=None):
    """A connection that has sent the headers of an upload, and none of its body. With no length it is chunked."""
    connection = dial(server)
    size = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    connection.sendall(
        f"POST /progress HTTP/1.1\r\nHost: localhost\r\nContent-Type: {form()[0]}\r\n{size}\r\n\r\n".encode()
    )
    return connection


def answer(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def ended(connection):
    """Wait until the server hangs up. True if it did so without a word."""
    with connection, suppress(ConnectionResetError):
        return not connection.recv(1)
    return True


@contextmanager
def stream(server, opening=None, **keywords):
    """A stream that has sent its opening message: text, or options beside the usual task."""
    with connect(f"{server.url.replace('http', 'ws')}/stream", proxy=None, **keywords) as opened:
        with suppress(ConnectionClosed):  # A refusal does not wait for it.
            opened.send(opening if isinstance(opening, str) else json.dumps({"task": TASK, **(opening or {})}))
        yield opened


def heard(opened):
    return json.loads(opened.recv(60))


def close_code(opened):
    with pytest.raises(ConnectionClosed) as closed:
        opened.recv(60)
    return closed.value.rcvd.code


@contextmanager
def held(server, folder):
    """Stops a faulty server's worker inside a step, until the block ends. Gives a pool to send requests from."""
    gate = folder / os.urandom(4).hex()
    with ThreadPoolExecutor(16) as pool:
        pool.holder = pool.submit(server.post, CLIP, task=f"hold {gate}")
        try:
            until(gate.with_suffix(".held").exists)
            yield pool
        finally:
            gate.touch()


def family(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children()]


def temporary_files(server):
    """The unlinked files that the server and its decoders hold open."""
    found = []
    for process in family(server):
        with suppress(FileNotFoundError):
            found += [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir() if link.exists()]
    return [path for path in found if path.endswith("(deleted)")]


def memory(process, field="VmRSS"):
    """Bytes, by a field of /proc/PID/status."""
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0])


@contextmanager
def growth(server):
    """Gives a function for how far the peak memory of the server and its decoders has risen since."""
    before = {}
    for process in family(server):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        before[process] = memory(process)
    yield lambda: sum(memory(process, "VmHWM") - was for process, was in before.items() if process.is_running())


def idle(server):
    """Wait until the server holds nothing for any client."""
    gauges = ("headway_open_requests", "headway_open_streams", "headway_upload_bytes", "headway_queued_tokens")
    until(lambda: not any(map(server.metric, gauges)) and not temporary_files(server), seconds=10)


def logged(server):
    return [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
