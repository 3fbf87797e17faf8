"""Decides what one model computes next. It never touches the device.

Clients share the device by weighted fair queueing: each prompt is due when its client's share of the tokens would
have covered it, and the earliest goes first. So a live frame overtakes a labelling job, and neither starves.
"""

import hashlib
import heapq
from dataclasses import dataclass, field
from itertools import dropwhile

from headway.engine.cache import Entry, SlotCache
from headway.engine.jobs import Counters, Job, Ticket
from headway.engine.memory import Capacity
from headway.errors import RequestError
from headway.media.frames import Frame
from headway.models.backbone import MIN_COST, Backbone, Picture, Slots, Span
from headway.models.prompt import Prompt


@dataclass(eq=False)
class _Pass:
    """A prompt on its way through the model."""

    prompt: Prompt
    keys: list[bytes]
    sizes: list[int]
    start: float
    due: float
    entries: list[Entry] | None = None
    """Held from admission to the last segment, so that long prompts cannot evict each other for ever.

    They are taken away only while a live frame that is due sooner waits.
    """
    planned: int = 0


@dataclass(eq=False)
class _Place:
    """How far a job has been planned."""

    job: Job
    index: int = 0
    current: _Pass | None = None


@dataclass(eq=False)
class Step:
    pictures: list[Picture] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    frame_cost: int = 0
    cost: int = 0
    table: int = 0
    reads: list[Entry] = field(default_factory=list)
    """Where each row of the step's readout goes."""
    jobs: set[Job] = field(default_factory=set)
    completed: list[tuple[Job, list[Entry]]] = field(default_factory=list)
    """The prompts that end in this step, with the entries that are read."""


class Scheduler:
    def __init__(self, backbone: Backbone, capacity: Capacity) -> None:
        self.backbone, self.capacity, self.counters = backbone, capacity, Counters()
        self._places: list[_Place] = []
        self._clock = 0.0
        """The tokens that a client of weight 1 would have had by now, if all were served at once by weight."""
        self._sharing: set[Ticket] = set()
        self.restart([])

    def restart(self, jobs: list[Job]) -> None:
        """Forget all that the pools hold. The waiting jobs and `jobs` resume at their first undelivered prompt."""
        self._states, self._features = SlotCache(self.capacity.slots), SlotCache(self.capacity.feature_slots)
        self._blocked: _Place | None = None
        everyone = dict.fromkeys([*jobs, *(place.job for place in self._places)])
        self._places = [_Place(job, len(job.results)) for job in everyone if not job.future.done()]

    def fitted(self, prompt: Prompt) -> int:
        """The tokens of a prompt. One that could never be planned is refused."""
        sizes = list(map(self.backbone.tokens, prompt))
        if max(sizes) > self.capacity.step_tokens:
            raise RequestError(
                f"One frame takes {max(sizes):,} tokens, and a step holds {self.capacity.step_tokens:,}. Lower "
                "max_pixels, or raise the server's --step-tokens and --memory.",
                "does_not_fit",
            )
        if sum(sizes) > self.capacity.slots:
            raise RequestError(
                f"One pass over {sum(bool(segment.frame) for segment in prompt)} frames takes {sum(sizes):,} tokens, "
                f"and the server's memory holds {self.capacity.slots:,}. Use fewer frames in a pass (max_frames, or "
                "mode=prefix with a small context), lower max_pixels, or raise the server's --memory.",
                "does_not_fit",
            )
        return sum(sizes)

    def add(self, job: Job) -> None:
        self._places.append(_Place(job))

    @property
    def waiting(self) -> bool:
        return bool(self._places)

    def plan(self, budget: int | None = None) -> Step:
        """Fill a step from whatever is waiting. It must be launched before the next one is planned.

        Only a live frame, or a single large segment, takes a step past `budget`.
        """
        self._drop_abandoned()
        step, most = Step(), self.capacity.step_tokens
        queue = sorted((self._next_pass(place).due, order, place) for order, place in enumerate(self._places))
        features: list[Entry] = []
        ended: list[list[Entry]] = []
        # Short prompts hold memory only while their step is planned, which is when a long one asks for it.
        if self._blocked and self._blocked in self._places:
            self._admit(self._next_pass(self._blocked))
        self._blocked = None
        while queue:
            _, order, place = heapq.heappop(queue)
            job, current = place.job, self._next_pass(place)
            if job.alone and step.jobs - {job}:
                break
            if not self._blocked:
                self._admit(current)
                if current.entries is None:
                    self._preempt(current, [place, *(later for *_, later in sorted(queue))])
            if current.entries is None:
                self._blocked = self._blocked or place  # Nothing that is due later may take memory before it.
                continue
            limit = most if job.ticket.live else min(budget or most, most)
            if not self._advance(job, current, current.entries, step, limit, features):
                break
            step.completed.append((job, [e for e, s in zip(current.entries, current.prompt, strict=True) if s.read]))
            ended.append(current.entries)
            place.index, place.current = place.index + 1, None
            queue = [] if job.alone else queue
            if place.index < len(job.prompts):
                heapq.heappush(queue, (self._next_pass(place).due, order, place))
        # Only now may these be evicted: the step reads them.
        self._features.release(features[::-1])
        for entries in ended:
            self._states.release(entries)
        self._tick(step)
        return step

    def _admit(self, current: _Pass) -> None:
        current.entries = current.entries or self._states.hold(current.keys, current.sizes)

    def _preempt(self, current: _Pass, queue: list[_Place]) -> None:
        """Take memory from what is behind a live frame in `queue`, the last first, until `current` fits.

        `current` is that frame, or holds it up. What the others have computed stays in the cache.
        """
        behind = [place.current for place in dropwhile(lambda place: not place.job.ticket.live, queue)]
        for other in reversed(behind):
            if current.entries is None and other and other.entries:
                self._states.release(other.entries)
                other.entries, other.planned = None, 0
                self._admit(current)

    def _drop_abandoned(self) -> None:
        places, self._places = self._places, []
        for place in places:
            if not place.job.future.done():
                self._places.append(place)
            elif place.current and place.current.entries:
                self._states.release(place.current.entries)

    def _next_pass(self, place: _Place) -> _Pass:
        if place.current is None:
            prompt, ticket, key, keys = place.job.prompts[place.index], place.job.ticket, place.job.salt, []
            # A segment's values depend on all that comes before it, so each key takes in the one before.
            for before, frame, after, read in prompt:
                key = hashlib.sha256(repr((key, before, frame and frame.key, after, read)).encode()).digest()
                keys.append(key)
            sizes = [self.backbone.tokens(segment) for segment in prompt]
            start = max(self._clock, ticket.due)
            new = sum(size for key, size in zip(keys, sizes, strict=True) if not self._states.has(key))
            ticket.due = start + new / ticket.weight
            self._sharing.add(ticket)
            place.current = _Pass(prompt, keys, sizes, start, ticket.due)
        return place.current

    def _advance(
        self, job: Job, current: _Pass, entries: list[Entry], step: Step, budget: int, features: list[Entry]
    ) -> bool:
        """Add the pass's next segments to the step while they fit. True if that was all of them."""
        span: Span | None = None
        for index in range(current.planned, len(entries)):
            segment, entry, size = current.prompt[index], entries[index], current.sizes[index]
            if entry.launched:
                self.counters.tokens_reused += size
                span = None
            else:
                cost, table = max(size, MIN_COST), size if span else sum(current.sizes[: index + 1])
                if step.spans and (step.cost + cost > budget or step.table + table > self.capacity.table):
                    return False
                if span is None:
                    span = Span(list(current.prompt[:index]), [before.slots for before in entries[:index]], [])
                    step.spans.append(span)
                feature = self._feature(job, segment.frame, step, features) if segment.frame else None
                span.segments.append(segment)
                span.slots.append(entry.slots)
                span.features.append(feature)
                step.reads += [entry] * segment.read
                step.cost, step.table, entry.launched = step.cost + cost, step.table + table, True
                self.counters.tokens_computed += size
            step.jobs.add(job)
            current.planned = index + 1
        return True

    def _feature(self, job: Job, frame: Frame, step: Step, held: list[Entry]) -> Slots:
        """Where the frame's features are, or will be once this step has encoded it."""
        size = self.backbone.frame_tokens(frame.size)
        entries = self._features.hold([job.salt + frame.key], [size])
        assert entries, "the pool holds at least a step of features"
        held += entries
        if not entries[0].launched:
            entries[0].launched = True
            step.pictures.append(Picture(frame, entries[0].slots))
            step.frame_cost += max(size, MIN_COST)
            self.counters.frames_encoded += 1
        return entries[0].slots

    def _tick(self, step: Step) -> None:
        self._clock += step.cost / max(1, sum(ticket.weight for ticket in self._sharing))
        self._places = [place for place in self._places if place.index < len(place.job.prompts)]
        self._clock = max(self._clock, min((self._next_pass(place).start for place in self._places), default=0))
        if not self._places:
            self._clock = max([self._clock, *(ticket.due for ticket in self._sharing)])
        self._sharing = {ticket for ticket in self._sharing if ticket.due > self._clock}
        self.counters.steps += bool(step.spans)
