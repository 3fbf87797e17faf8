"""`headway`, except that it can be ordered to fail.

A task that starts with one of these words does so in each step that holds its work:

    oom      runs out of device memory
    nan      gets NaN from the model
    late     runs out of device memory while the event loop is busy, so that several failures reach it at once
    sticky   raises an error that leaves the device unusable
    hold F   touches F.held, and waits until the file F exists

A video may order its decoder to hang or crash. With KILL_WRITING=WORD, the process is killed half way through writing
the first file that has WORD in its path. All frames go to disk, where a test can see how long they are kept.
"""

import asyncio
import gc
import os
import signal
import sys
import time
from concurrent.futures import wait
from pathlib import Path

import torch

from headway.cli import main
from headway.engine.runner import Runner
from headway.engine.scoring import Session
from headway.media import decoders
from headway.media.frames import FrameStore

open_session, open_store, launch, fsync = Session.__init__, FrameStore.__init__, Runner.launch, os.fsync


class BrokenDevice:
    def check(self):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def open_with_order(session, *arguments, **keywords):
    open_session(session, *arguments, **keywords)
    session.ticket.order = session.query.task.partition(" ")[::2]
    session.ticket.loop = asyncio.get_running_loop()


def launch_and_obey(runner, step, *arguments, **keywords):
    orders = {job: getattr(job.ticket, "order", ("", "")) for job in step.jobs}
    for order, gate in orders.values():
        if order == "hold":
            Path(f"{gate}.held").touch()
            while not Path(gate).exists():
                time.sleep(0.01)
        if order == "sticky":
            runner.cuda = BrokenDevice()
            runner.cuda.check()
    if late := [job for job, (order, _) in orders.items() if order == "late"]:
        late[0].ticket.loop.call_soon_threadsafe(wait, [job.future for job in late], 30)
    flight = launch(runner, step, *arguments, **keywords)
    if any(order in ("oom", "late") for order, _ in orders.values()):
        raise torch.OutOfMemoryError("CUDA out of memory")
    poisoned = [entries[-1] for job, entries in step.completed if orders[job][0] == "nan"]
    for row, entry in enumerate(step.reads):
        if entry in poisoned:
            flight.readout[row] = torch.nan
    return flight


def die_writing(descriptor):
    path = Path(f"/proc/self/fd/{descriptor}").resolve()
    if os.environ["KILL_WRITING"] in str(path):
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)


Session.__init__, Runner.launch = open_with_order, launch_and_obey
FrameStore.__init__ = lambda store, *_: open_store(store, 0)
if "KILL_WRITING" in os.environ:
    os.fsync = die_writing
sys.path[0] = str(Path(__file__).parents[2])
decoders._COMMAND[-1] = "tests.media.faulty_worker"
gc.disable()  # So that a reference cycle that keeps a temporary file shows as a leak.
main()
