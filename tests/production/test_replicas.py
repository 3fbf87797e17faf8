"""Two servers behind HAProxy, restarted and killed under load."""

import itertools
import signal
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from benchmarks.launch import COMMAND
from headway import Client
from tests.production.rig import TASK, form, until
from tests.support.clips import noise
from tests.support.programs import program
from tests.support.server import npy

CONFIG = """
global
    nbthread 1
    maxconn 100
defaults
    mode http
    retries 0
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    timeout check 10s
listen headway
    bind fd@{listener}
    balance leastconn
    option httpchk GET /health
    default-server check inter 200ms fall 1 rise 1
    server a 127.0.0.1:{ports[0]}
    server b 127.0.0.1:{ports[1]}
"""
EPISODE = noise(12)


@pytest.fixture(scope="module")
def fleet(start, tmp_path_factory):
    """HAProxy retries nothing, so that it hides no loss."""
    haproxy, config = program("haproxy"), tmp_path_factory.mktemp("haproxy") / "haproxy.cfg"
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:

        def replica(port=0):
            return stack.enter_context(start("--port", port, "--drain-seconds", 1.5, command=COMMAND))

        with ThreadPoolExecutor() as pool:
            replicas = list(pool.map(replica, [0, 0]))
        ports = [httpx.URL(each.url).port for each in replicas]
        config.write_text(CONFIG.format(listener=listener.fileno(), ports=ports))
        balancer = stack.enter_context(subprocess.Popen([haproxy, "-f", config], pass_fds=[listener.fileno()]))
        stack.callback(balancer.kill)

        def restart(index):
            replicas[index] = replica(ports[index])
            until(lambda: replicas[index].metric("headway_requests_total", route="/progress") > 0)

        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", replicas=replicas, restart=restart)


@pytest.fixture(scope="module")
def truth(server):
    return server.progress(EPISODE, task=TASK, mode="prefix")["progress"]


def plain_requests(url, truth):
    """Never retried."""
    kind, body = form(task=TASK, mode="prefix", frames=npy(EPISODE))
    with httpx.Client(trust_env=False, timeout=60, headers={"content-type": kind}) as http:
        while True:
            reply = http.post(f"{url}/progress", content=body).raise_for_status()
            yield np.abs(np.subtract(reply.json()["progress"], truth)).max()


def client_requests(url, truth):
    with Client(url) as client:
        while True:
            yield np.abs(client.progress(EPISODE, TASK, mode="prefix").progress - truth).max()


def endless_stream(url, scores):
    """One episode for the whole test, which `check_streams` judges afterwards."""
    with Client(url) as client, client.stream(TASK) as stream:
        for frame in itertools.cycle(EPISODE):
            scores.append(stream.push(frame))
            yield 0


@contextmanager
def load(*kinds):
    """Runs each generator on a thread. Each yields how far an answer was from the right one."""
    stop, counts = threading.Event(), Counter()

    def run(number, answers):
        for error in answers:
            assert error <= 1e-5
            counts[number] += 1
            if stop.wait(0.05):
                return answers.close()

    def moved_on():
        before = counts.copy()
        until(lambda: all(counts[n] > before[n] + 2 or run.done() for n, run in enumerate(runs)))

    with ThreadPoolExecutor(len(kinds)) as pool:
        runs = [pool.submit(run, *each) for each in enumerate(kinds)]
        try:
            moved_on()
            yield
            moved_on()
        finally:
            stop.set()
    for each in runs:
        each.result()
    print("answers by client:", dict(counts))


def check_streams(episodes, server):
    """Each has the values, trends and stalls of one that was never interrupted."""
    with Client(server.url) as client, client.stream(TASK) as stream:
        frames = itertools.islice(itertools.cycle(EPISODE), max(map(len, episodes)))
        wanted = [stream.push(frame).model_dump() for frame in frames]
    for scores in episodes:
        for score, right in zip(scores, wanted, strict=False):
            assert score.model_dump() == pytest.approx(right, abs=1e-5)


def test_a_rolling_restart_loses_no_request(fleet, truth, server):
    episodes = [[], []]
    streams = [endless_stream(fleet.url, scores) for scores in episodes]
    with load(*streams, *(plain_requests(fleet.url, truth) for _ in range(3))):
        for index, replica in enumerate(list(fleet.replicas)):
            replica.process.send_signal(signal.SIGTERM)
            assert replica.process.wait(60) == 0
            fleet.restart(index)
    check_streams(episodes, server)


def test_after_a_kill_clients_lose_nothing(fleet, truth, server):
    episodes = [[], []]
    streams = [endless_stream(fleet.url, scores) for scores in episodes]
    with load(*streams, *(client_requests(fleet.url, truth) for _ in range(3))):
        victim = max(fleet.replicas, key=lambda replica: replica.metric("headway_open_streams"))
        assert victim.metric("headway_open_streams") > 0
        victim.process.kill()
    check_streams(episodes, server)
