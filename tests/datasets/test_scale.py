"""A real Ray cluster, and memory."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import psutil
import pytest

from benchmarks.launch import COMMAND, environment
from benchmarks.synthetic.dataset import write_dataset
from tests.datasets.layouts import Table, run
from tests.support.server import write_models

pytestmark = pytest.mark.slow


@contextmanager
def on_ray(folder, root, *flags, **more):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # Ray's sockets need a short path.
        command = [*COMMAND, "label", root, "--output", "labels.parquet", "--json", "--ray", *flags]
        variables = environment(folder, RAY_TMPDIR=short, **more)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def descendants(process, ask):
    """What `ask` gives for each process that this one started, and that lives to answer."""
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield child, ask(child)


def working(process):
    """The workers that have a decoder, and so have begun on episodes."""
    decoders = (
        child for child, words in descendants(process, psutil.Process.cmdline) if "headway.media.worker" in words
    )
    return list({decoder.parent() for decoder in decoders})


@pytest.mark.parametrize("kill", [False, True])
def test_two_ray_workers_write_the_same_rows(kill, generated, server, tmp_path):
    root = write_dataset(tmp_path / "dataset", 120, 30, (64, 96))
    write_models(tmp_path, {"tiny": {"source": generated()}})
    with on_ray(tmp_path, root, "--workers", "2") as process:
        assert any("frames/s" in line and len(working(process)) == 2 for line in process.stderr)
        for _, sockets in descendants(process, psutil.Process.net_connections):
            addresses = {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end}
            assert all(ip_address(address).is_loopback for address in addresses), sockets
        assert not [words for _, words in descendants(process, psutil.Process.cmdline) if "dashboard.py" in str(words)]
        if kill:
            working(process)[0].kill()
        report, rest = process.communicate()
        assert process.returncode == 0 and json.loads(report)["complete"], rest
    assert run(root, "--url", server.url, "--output", tmp_path / "plain.parquet").exit_code == 0
    Table.read(tmp_path / "labels.parquet").assert_same(Table.read(tmp_path / "plain.parquet"))


def test_a_worker_that_keeps_dying_ends_the_run(generated, tmp_path):
    root = write_dataset(tmp_path / "dataset", 1, 20_000, (64, 96), period=20)
    write_models(tmp_path, {"tiny": {"source": generated()}})
    killed = set()
    with on_ray(tmp_path, root) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for worker in set(working(process)) - killed:
                    if worker.name().startswith("ray::"):  # An orphaned decoder has another parent.
                        killed.add(worker)
                        worker.kill()
            time.sleep(0.1)
        said = process.stderr.read()
    assert (process.returncode, len(killed)) == (1, 4), said
    assert "died 4 times" in said and "Traceback" not in said and "Warning" not in said


def test_ray_gives_up_after_the_timeout(generated, tmp_path):
    root = write_dataset(tmp_path / "dataset", 1, 20_000, (64, 96), period=20)
    write_models(tmp_path, {"tiny": {"source": generated()}})
    with on_ray(tmp_path, root, "--timeout", "2") as process:
        said = process.stderr.read()
        assert process.wait() == 1 and "raise --timeout" in said and "Traceback" not in said, said


@pytest.mark.parametrize("listens", [False, True])
def test_a_wrong_ray_address_ends_the_run(listens, three, tmp_path):
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": "test"}
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with on_ray(tmp_path, three, f"127.0.0.1:{port.getsockname()[1]}", **on_loopback) as process:
            _, said = process.communicate(timeout=90)
    assert process.returncode == 1 and "Failed to connect" in said and "HOST:6379" in said, said
    assert len(said.splitlines()) < 6, said


def test_ray_refuses_other_weights_though_nothing_is_left(three, label, generated, tmp_path):
    label(three)
    write_models(tmp_path, {"tiny": {"source": generated(seed=1)}})
    with on_ray(tmp_path, three) as process:
        assert "were labelled with revision" in process.stderr.read()
        assert process.wait() == 1


def peak_megabytes(folder, *arguments):
    """Of the command and its decoders together."""
    peak = 0
    with subprocess.Popen([*COMMAND, "label", *map(str, arguments)], cwd=folder, env=environment(folder)) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                others = sum(memory.rss for _, memory in descendants(process, psutil.Process.memory_info))
                peak = max(peak, psutil.Process(process.pid).memory_info().rss + others)
                process.wait(0.05)
    assert process.returncode == 0
    return peak / 1e6


@pytest.mark.parametrize("in_process", [True, False])
def test_memory_is_flat_from_50_to_500_episodes(in_process, generated, server, tmp_path):
    write_models(tmp_path, {"tiny": {"source": generated()}})
    # The engine's caches grow until they reach --memory, so that is set where 50 episodes fill them.
    where = ["--memory", "50MB"] if in_process else ["--url", server.url]
    _, few, many = (  # The first start also runs the reference path.
        peak_megabytes(tmp_path, write_dataset(tmp_path / f"d{count}", count, 20, (96, 128)), *where)
        for count in (1, 50, 500)
    )
    print(f"{few:.0f} MB for 50 episodes, {many:.0f} MB for 500")
    assert many - few < 30, "the frames of 450 more episodes take 330 MB"
