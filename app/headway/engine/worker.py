"""The one thread that owns a device."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from headway.engine.jobs import Job
from headway.engine.runner import Flight, Runner
from headway.engine.scheduler import Scheduler, Step
from headway.errors import HeadwayError, ScoringError, Unavailable

log = logging.getLogger(__name__)
LIVE_SECONDS = 10
"""A live frame waits for the steps already launched, so steps stay short for this long after each."""
GPU_STEPS, CPU_STEPS = (None, 1024), (1024, 128)
"""The tokens of other work in a step, usually and beside a stream. On a CPU, longer steps only outgrow its caches."""


@dataclass(eq=False)
class Lane:
    """One model's work."""

    scheduler: Scheduler
    runner: Runner
    seconds: float = 0.0
    """Its share of the device so far. The lane with the least goes next."""


class Worker:
    def __init__(self, name: str, max_step_seconds: float) -> None:
        self.name, self._max_step_seconds = name, max_step_seconds
        self.budget: int | None = None
        """The bytes that its models may allocate, once their weights are loaded."""
        self._wake = threading.Condition()
        self._inbox: list[tuple[Lane, Job]] = []
        self._unfinished: dict[object, Job] = {}
        self._lanes: list[Lane] = []
        self._flying: tuple[Lane, Flight] | None = None
        self._mark: float | None = None
        """When the device last showed that it is moving. None while it is idle."""
        self._clock = self._live_until = 0.0
        self._stopped: str | None = None
        self._crashed = False
        self._thread: threading.Thread | None = None

    def start(self, set_up: Callable[[], None]) -> None:
        """`set_up` runs first, on the worker's thread."""
        self._thread = threading.Thread(target=self._run, args=(set_up,), name=f"headway-{self.name}", daemon=True)
        self._thread.start()

    def submit(self, lane: Lane, job: Job) -> None:
        with self._wake:
            if self._stopped:
                raise Unavailable(self._stopped, "worker_stopped")
            self._inbox.append((lane, job))
            self._unfinished[job.future] = job
            job.future.add_done_callback(self._unfinished.pop)  # A callback that held the job would keep its frames.
            self._wake.notify()

    @property
    def fault(self) -> str | None:
        """Why the process should be replaced, if it should."""
        mark = self._mark
        if mark is not None and time.monotonic() - mark > self._max_step_seconds:
            return f"The worker for {self.name} has been stuck in one step for over {self._max_step_seconds:g} s."
        return self._stopped if self._crashed else None

    def stop(self, reason: str = "The server is shutting down. Try again.") -> None:
        with self._wake:
            self._stopped = self._stopped or reason
            self._wake.notify()
        for job in self._unfinished.copy().values():
            job.fail(Unavailable(self._stopped, "worker_stopped"))

    def join(self, seconds: float) -> bool:
        """Whether the thread has ended."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def _run(self, set_up: Callable[[], None]) -> None:
        try:
            with torch.no_grad():
                set_up()
                while self._collect():
                    self._turn()
        except BaseException as error:
            log.exception("The worker for %s has died", self.name)
            self.stop(f"The worker for {self.name} has died ({type(error).__name__}). The server must be restarted.")
            self._crashed = True

    def _collect(self) -> bool:
        """Wait for work, and hand new jobs to their schedulers. False when it is time to stop."""
        with self._wake:
            while not (self._inbox or self._lanes or self._flying or self._stopped):
                self._mark = None
                self._wake.wait()
            arrivals, self._inbox = self._inbox, []
        self._mark = self._mark or time.monotonic()
        for lane, job in arrivals:
            lane.scheduler.add(job)
            self._enter(lane)
            if job.ticket.live:
                self._live_until = time.monotonic() + LIVE_SECONDS
        return not self._stopped

    def _enter(self, lane: Lane) -> None:
        if lane not in self._lanes:
            lane.seconds = max(lane.seconds, self._clock)  # Idling earns no credit.
            self._lanes.append(lane)

    def _turn(self) -> None:
        """Launch the next step before waiting for the last, so that a GPU never waits for the host."""
        if not self._lanes or (self._flying and self._flying[1].landed()):
            self._land()
            return
        lane = min(self._lanes, key=lambda lane: lane.seconds)
        self._clock = lane.seconds
        usual, short = GPU_STEPS if lane.runner.cuda else CPU_STEPS
        step = lane.scheduler.plan(short if time.monotonic() < self._live_until else usual)
        if not lane.scheduler.waiting:
            self._lanes.remove(lane)
        for job in step.jobs:
            job.start()
        try:
            flight = lane.runner.launch(step)
        except Exception as error:
            self._land()
            self._recover(lane, step, error)
        else:
            self._land()
            self._flying = lane, flight

    def _land(self) -> None:
        if self._flying:
            (lane, flight), self._flying = self._flying, None
            flight.land()
            began, self._mark = self._mark, time.monotonic()
            lane.seconds += self._mark - (began or self._mark)

    def _recover(self, lane: Lane, step: Step, error: Exception) -> None:
        """Run each job of a failed step alone, so that only the one that causes the failure gets it."""
        if lane.runner.cuda:
            lane.runner.cuda.check()
        log.error("A step of %d jobs failed", len(step.jobs), exc_info=error)
        for job in step.jobs:
            job.alone = True
            if len(step.jobs) == 1:
                job.fail(_explained(error))
        lane.scheduler.restart(list(step.jobs))
        self._mark = time.monotonic()
        self._enter(lane)


def _explained(error: Exception) -> Exception:
    if isinstance(error, HeadwayError):
        return error
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return Unavailable(
            "The device ran out of memory on this request. Try again, or send fewer or smaller frames.", "out_of_memory"
        )
    return ScoringError(f"The model failed on this request ({type(error).__name__}). The server's log has the cause.")
