import asyncio
import io
import os
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest
import uvloop

from headway.config.settings import MediaLimits
from headway.errors import MediaError, RequestError, Unavailable
from headway.media import decoders
from headway.media.decoders import Decoders
from headway.media.resize import GridSizing
from headway.schema import ProgressOptions
from tests.media.cards import read_cards
from tests.media.videos import encode, read
from tests.support.shared import ROOT

VIDEO = encode(40)
SIZING = GridSizing(32, 307_200)
FAULTY = [sys.executable, "-m", "tests.media.faulty_worker"]


class Pool:
    """Decoders, and a record of the processes that they start."""

    def __init__(self, monkeypatch, folder):
        self.folder, self.started, self.pools = folder, [], []
        popen = subprocess.Popen
        monkeypatch.setattr(
            subprocess, "Popen", lambda *a, **k: self.started.append(popen(*a, **k)) or self.started[-1]
        )
        monkeypatch.setattr(decoders, "_COMMAND", FAULTY)

    def open(self, workers=None, **limits):
        self.pools.append(Decoders(MediaLimits(**limits), workers))
        return self.pools[-1]

    def read(self, video=VIDEO, **fields):
        file = io.BytesIO(video) if isinstance(video, bytes) else video
        return self.pools[-1].read_video(file, ProgressOptions(**fields), SIZING)

    async def hang(self):
        """A request whose decoder has got stuck."""
        marker = self.folder / str(time.monotonic_ns())
        task = asyncio.create_task(self.read(b"hang " + bytes(marker)))
        await asyncio.to_thread(wait_until, lambda: marker.exists() or task.done())
        return task

    def alive(self):
        return [process.returncode is None for process in self.started]


@pytest.fixture
def pool(monkeypatch, tmp_path):
    made = Pool(monkeypatch, tmp_path)
    yield made
    for each in made.pools:
        each.close()
    assert not any(made.alive())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_one_process_reads_every_kind_of_file_and_leaks_nothing(pool, run):
    pool.open().start()
    assert pool.alive() == [True]
    expected = read(VIDEO, SIZING)

    async def main():
        assert await pool.read() == expected
        both = psutil.Process(), psutil.Process(pool.started[0].pid)
        before = [process.num_fds() for process in both]
        with tempfile.SpooledTemporaryFile(10**6) as spooled, tempfile.TemporaryFile() as unflushed:
            for file in spooled, unflushed:
                file.write(VIDEO)
                assert await pool.read(file) == expected
        with pytest.raises(MediaError) as raised:
            await pool.read(VIDEO[:-10])
        assert raised.value.code == "truncated"
        assert await pool.read(io.BufferedReader(io.BytesIO(VIDEO))) == expected
        assert [process.num_fds() for process in both] == before

    run(main())
    assert pool.alive() == [True]


def test_the_request_reaches_the_child_whole(pool):
    class Local(ProgressOptions):
        """A class that the child cannot import."""

    decoder = pool.open(max_scored_frames=30)
    for fields in {"fps": 0}, {"fps": 0, "mode": "prefix", "start": 0.5}, {"frame_indices": [9, 2, 9]}:
        clip = asyncio.run(decoder.read_video(io.BytesIO(VIDEO), Local(**fields), SIZING))
        assert clip == read(VIDEO, SIZING, **{"mode": "sequence", **fields})
    with pytest.raises(RequestError, match="limit of 30"):
        asyncio.run(pool.read(fps=0, mode="prefix"))
    with pytest.raises(RequestError, match="arrays only"):
        asyncio.run(pool.read(channels="bgr"))


def test_requests_share_one_open_file_and_wait_for_a_process(pool, tmp_path):
    pool.open(workers=2, max_decode_seconds=float("inf"))
    (tmp_path / "video").write_bytes(VIDEO)

    async def main(file):
        return await asyncio.gather(*(pool.read(file, frame_indices=[index]) for index in range(40)))

    with (tmp_path / "video").open("rb", buffering=0) as file:
        assert [read_cards(clip) for clip in asyncio.run(main(file))] == [[index] for index in range(40)]
        assert file.tell() == 0
    assert len(pool.started) == 2


def test_a_crash_or_a_death_while_idle_costs_at_most_one_request(pool):
    pool.open(workers=1)
    with pytest.raises(MediaError) as raised:
        asyncio.run(pool.read(b"crash"))
    assert raised.value.code == "decoder_crashed"
    first = asyncio.run(pool.read())
    pool.started[1].kill()
    os.waitid(os.P_PID, pool.started[1].pid, os.WEXITED | os.WNOWAIT)
    assert asyncio.run(pool.read()) == first
    assert pool.alive() == [False, False, True]


def test_a_hang_times_out_and_its_process_is_ended(pool, tmp_path):
    pool.open(max_decode_seconds=0.5)
    with pytest.raises(MediaError, match=r"over 0\.5 s") as raised:
        asyncio.run(pool.read(b"hang " + bytes(tmp_path / "marker")))
    assert raised.value.code == "decode_timeout"
    assert pool.alive() == [False]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_stuck_video_blocks_no_other_and_cancelling_ends_its_process(pool, run):
    pool.open()

    async def main():
        stuck = await pool.hang()
        assert read_cards(await pool.read()) == [0, 13, 26, 39]
        stuck.cancel()
        await asyncio.to_thread(wait_until, lambda: pool.alive() == [False, True])
        assert read_cards(await pool.read()) == [0, 13, 26, 39]

    run(main())


def test_closing_fails_running_waiting_and_later_requests(pool):
    decoder = pool.open(workers=1)

    async def main():
        running, waiting = await pool.hang(), asyncio.create_task(pool.read())
        await asyncio.sleep(0)
        decoder.close()
        return await asyncio.gather(running, waiting, pool.read(), return_exceptions=True)

    assert [type(answer) for answer in asyncio.run(main())] == [Unavailable] * 3
    assert pool.alive() == [False]


PARENT = f"""
import asyncio, io, sys
from headway.config.settings import MediaLimits
from headway.media import decoders
from headway.media.resize import FixedSizing
from headway.schema import Sampling
decoders._COMMAND = {FAULTY!r}
order = io.BytesIO(b"hang " + sys.argv[1].encode())
asyncio.run(decoders.Decoders(MediaLimits()).read_video(order, Sampling(), FixedSizing(8, 8)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere SIGIO does not end a process")
def test_a_stuck_child_is_outside_the_terminals_group_and_dies_with_its_parent(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path / "marker"], cwd=ROOT) as parent:
        try:
            wait_until((tmp_path / "marker").exists)
            (child,) = psutil.Process(parent.pid).children()
            assert os.getpgid(child.pid) != os.getpgid(parent.pid)
            assert not any("torch" in mapped.path for mapped in child.memory_maps())
        finally:
            parent.send_signal(signal.SIGKILL)

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(gone)
