"""The scheduler alone, against a stand-in device that checks every slot it is told to read."""

import random
from itertools import pairwise

import numpy as np
import pytest

from headway.engine.jobs import Job, Ticket
from headway.engine.memory import Capacity, ladder
from headway.engine.scheduler import Scheduler
from headway.media.frames import Frame
from headway.models.backbone import MIN_COST, Backbone
from headway.models.prompt import Segment


class Sizes:
    tokens = Backbone.tokens

    def frame_tokens(self, size):
        return size[0]


def prompt(task, *frames, tokens=40):
    pictures = [Frame(repr(frame).encode(), (tokens, 1), None) for frame in frames]
    return [Segment((task,) * 20), *(Segment((at,), picture, (0,), True) for at, picture in enumerate(pictures))]


class Device:
    """Remembers what was written to each slot."""

    def __init__(self, step=256, slots=1000, features=None):
        self.capacity = Capacity((step,), slots, features or 3 * slots)
        self.scheduler, self.states, self.features = Scheduler(Sizes(), self.capacity), {}, {}

    def add(self, *prompts, ticket=None):
        job = Job(prompts, [0] * len(prompts), ticket or Ticket())
        self.scheduler.add(job)
        return job

    def step(self):
        step = self.scheduler.plan()
        assert step.frame_cost <= step.cost <= self.capacity.step_tokens
        assert len(step.reads) * MIN_COST <= step.cost
        assert sum(len(slots) for span in step.spans for slots in span.slots) <= self.capacity.table
        for frame, slots in step.pictures:
            self.features |= {slot: (frame, at) for at, slot in enumerate(slots)}
        cells = [
            (index >= len(span.segments) - len(span.features), slot, (tuple(span.segments[: index + 1]), at))
            for span in step.spans
            for index, slots in enumerate(span.slots)
            for at, slot in enumerate(slots)
        ]
        self.states |= {slot: content for new, slot, content in cells if new}
        assert all(0 < slot <= self.capacity.slots and self.states[slot] == content for _, slot, content in cells)
        for span in step.spans:
            for segment, slots in zip(span.segments[-len(span.features) :], span.features, strict=True):
                assert slots is None or all(self.features[s] == (segment.frame, at) for at, s in enumerate(slots))
        for job, _ in step.completed:
            job.deliver([np.zeros(1)])
        return step

    def steps_until(self, job):
        for count in range(1, 2000):
            self.step()
            if job.future.done():
                return count
        raise AssertionError("the job starves")


def labelling(task, steps=300):
    return [prompt(task, *[(task, i * t // 3) for i in range(4)]) for t in range(steps)]


@pytest.mark.parametrize("seed", range(20))
def test_every_slot_read_holds_what_it_should_and_none_leaks(seed):
    rng = random.Random(seed)
    step = rng.choice([64, 128, 300])
    device, jobs = Device(step, rng.randint(300, 700), rng.choice([step, 500])), []
    for _ in range(60):
        size = rng.choice([1, 8, 40])
        clips = [[(size, rng.randrange(5)) for _ in range(rng.randint(1, 6))] for _ in range(rng.randint(1, 3))]
        jobs.append(device.add(*(prompt(rng.randrange(3), *clip, tokens=size) for clip in clips)))
        jobs[-1].alone, jobs[-1].ticket.live = rng.random() < 0.1, rng.random() < 0.3
        if rng.random() < 0.2:
            rng.choice(jobs).future.cancel()
        if rng.random() < 0.6:
            step = device.step()
            assert len(step.jobs) < 2 or not any(job.alone for job in step.jobs)
    for job in jobs:
        device.steps_until(job)
    whole_pool = [Segment((9,) * 50) for _ in range(device.capacity.slots // 50)]
    whole_pool.append(Segment((9,) * (device.capacity.slots % 50)))
    device.steps_until(device.add([segment for segment in whole_pool if segment.before]))


def test_steps_are_full_while_work_waits():
    device = Device()
    device.add(*labelling(1))
    assert all(device.step().cost > 256 - 42 for _ in range(20))


def live_waits(device, pause):
    live, waits = Ticket(live=True), []
    for t in range(12):
        for _ in range(pause):
            device.step()
        waits.append(device.steps_until(device.add(prompt(2, "first", ("live", t)), ticket=live)))
    return waits


def test_a_live_frame_does_not_wait_behind_a_labelling_job():
    device = Device(slots=3000)
    job = device.add(*labelling(1))
    assert live_waits(device, pause=1) == [1] * 12
    assert not job.future.done()


def test_a_live_frame_does_not_wait_behind_many_clips():
    device = Device(slots=3000)
    for task in range(31):
        device.add(prompt(100 + task, *[(task, at) for at in range(10)]))
    assert live_waits(device, pause=1) == [1] * 12


def test_a_live_frame_does_not_wait_for_a_prompt_that_holds_all_the_memory():
    device = Device(step=128, slots=3000)
    long = device.add(prompt(1, *range(70)))
    assert live_waits(device, pause=1) == [1] * 12
    assert not long.future.done()


def test_a_live_frame_does_not_wait_behind_a_clip_that_waits_for_memory():
    device = Device(step=128, slots=3000)
    long = device.add(prompt(1, *range(70)))
    device.step()
    short = device.add(prompt(3, 1, 2, 3))
    assert live_waits(device, pause=4)[0] <= 3
    assert short.future.done() and long.future.done()


@pytest.mark.parametrize("streams", [1, 8])
def test_streams_that_never_pause_do_not_starve_a_prompt_that_needs_all_the_memory(streams):
    device = Device(step=128, slots=1000)
    long, pushes = device.add(prompt(1, *range(23))), {Ticket(live=True): None for _ in range(streams)}
    for t in range(200 * streams):
        for at, (ticket, last) in enumerate(pushes.items()):
            if last is None or last.future.done():
                pushes[ticket] = device.add(prompt(2, "first", (at, t)), ticket=ticket)
        device.step()
    assert long.future.done()


def test_only_live_frames_take_a_step_past_a_short_budget():
    device = Device(step=1024, slots=3000)
    device.add(*labelling(1))
    assert 256 - 42 < device.scheduler.plan(256).cost <= 256
    for robot in range(8):
        device.add(prompt(10 + robot, robot), ticket=Ticket(live=True))
    assert len(device.scheduler.plan(256).jobs) >= 8


def test_a_newcomer_shares_equally_with_a_job_that_has_run_for_long():
    device = Device()
    old = device.add(*labelling(1, 900))
    for t in range(60):
        device.add(prompt(3, t))
        device.step()
    before, new = len(old.results), device.add(*labelling(2))
    for _ in range(30):
        device.step()
    assert 0.8 < (len(old.results) - before) / len(new.results) < 1.25


def test_a_long_prompt_is_not_starved_by_a_flood_of_short_ones():
    device = Device(slots=1000)
    long = device.add(prompt(1, *range(22)))
    for t in range(30):
        for client in range(3):
            device.add(prompt(2, (client, t)))
        device.step()
    assert long.future.done()


def test_work_whose_client_has_gone_is_dropped():
    device = Device()
    job = device.add(*labelling(1))
    device.step()
    job.future.cancel()
    assert not device.step().spans
    assert not device.scheduler.waiting


@pytest.mark.parametrize(("quantum", "most"), [(64, 4096), (64, 1000), (257, 4096), (257, 64)])
def test_the_ladder_wastes_little(quantum, most):
    rungs = ladder(quantum, most)
    assert (rungs[0], rungs[-1]) == (quantum, max(quantum, most // quantum * quantum))
    assert all(0 < b - a <= max(quantum, a / 8) for a, b in pairwise(rungs))
