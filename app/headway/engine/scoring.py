"""Frames and options to replies: the part of a request that is the same for every family and interface."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from headway.config.settings import EngineSettings
from headway.engine.jobs import Ticket
from headway.engine.served import Served
from headway.engine.summary import stretched, trend
from headway.errors import RequestError
from headway.media.clip import Clip
from headway.media.frames import Frame, Pixels, size_of
from headway.media.resize import Sizing, resize
from headway.media.sampling import context_indices
from headway.models.family import Query, Scores
from headway.schema import Mode, Options, ProgressReply, SeriesOptions, Summary, Timings

T = TypeVar("T")
Reader = Callable[[Sizing, int | None], Awaitable[Clip]]
"""Decodes an upload at the size that the model wants, unless its frames come to more pixels than the number."""
WINDOW = 1024
"""Frames in the prompts that `prefix` mode queues at a time."""


class Session:
    """One client's work on one model."""

    def __init__(self, served: Served, options: Options, settings: EngineSettings, has_goal: bool) -> None:
        self.served, self.settings, self.ticket = served, settings, Ticket()
        self.restart_clock()
        self.sizing, self.run = served.family.sizing(options.max_pixels), partial(served.run, self.ticket)
        self.query = Query(options.task or "")
        needs, task = served.family.needs, self.query.task
        if "task" in needs and not task.strip():
            raise RequestError(f"Model '{served.name}' needs a task, such as 'open the drawer'.", "task_required")
        if len(task) > settings.max_task_chars:
            raise RequestError(
                f"The task has {len(task):,} characters, past the limit of {settings.max_task_chars:,}.",
                "task_too_long",
            )
        if "goal" in needs and not has_goal:
            raise RequestError(
                f"Model '{served.name}' measures progress toward a goal image, and does not read the task. Send "
                "`goal`: an image of the finished task, from the same camera.",
                "goal_required",
            )
        if "goal" not in needs and has_goal:
            raise RequestError(
                f"Model '{served.name}' does not read a goal image. Leave it out, or name a model that does.",
                "goal_not_used",
            )

    async def aim(self, goal: Pixels) -> None:
        frame = await asyncio.to_thread(lambda: Frame.of(resize(goal, self.sizing(size_of(goal)))))
        self.query = self.query._replace(goal=frame)

    async def decoded(self, decoding: Awaitable[T]) -> T:
        """Count the wait as decoding."""
        began = time.perf_counter()
        result = await decoding
        self._decode_seconds += time.perf_counter() - began
        return result

    async def read(self, reader: Reader, mode: Mode = "sequence") -> Clip:
        """Decode a rollout. One that is sure not to fit in a pass is refused before that work is done."""
        most = self.served.family.pass_pixels(self.served.lane.scheduler.capacity.slots)
        return await self.decoded(reader(self.sizing, most if mode == "sequence" else None))

    def restart_clock(self) -> None:
        self._began = time.perf_counter()
        self._decode_seconds = self.ticket.queue_seconds = self.ticket.forward_seconds = 0.0

    async def steps(self, frames: Sequence[Frame], steps: range, options: SeriesOptions) -> Scores:
        """The value at each of `steps`, which sees only the frames up to it."""
        parts, width = [], WINDOW // options.context
        for at in range(0, len(steps), width):
            clips = [
                [frames[index] for index in context_indices(step, options.context, options.rounding)]
                if options.mode == "prefix"
                else frames[: step + 1]
                for step in steps[at : at + width]
            ]
            parts.append(await self.served.family.finals(self.run, self.query, clips))
        self.served.lane.scheduler.counters.frames_scored += len(steps)
        return Scores.join(parts)

    async def series(self, frames: Sequence[Frame], options: SeriesOptions) -> Scores:
        if options.mode == "prefix":
            return await self.steps(frames, range(len(frames)), options)
        scores = await self.served.family.series(self.run, self.query, frames)
        self.served.lane.scheduler.counters.frames_scored += len(frames)
        return scores

    def heading(self, options: SeriesOptions) -> dict[str, Any]:
        """The fields of a reply that say which model scored, and how."""
        prefix = options.mode == "prefix"
        how = {"context": options.context if prefix else None, "rounding": options.rounding if prefix else None}
        return dict(self.served.provenance(), mode=options.mode, max_pixels=options.max_pixels, **how)

    def timings(self) -> Timings:
        seconds = {
            "decode_ms": self._decode_seconds,
            "queue_ms": self.ticket.queue_seconds,
            "forward_ms": self.ticket.forward_seconds,
            "total_ms": time.perf_counter() - self._began,
        }
        return Timings(**{stage: round(1000 * value, 3) for stage, value in seconds.items()})

    async def progress(self, reader: Reader, options: SeriesOptions) -> ProgressReply:
        clip = await self.read(reader, options.mode)
        scores = await self.series(clip.frames, options)
        progress, success = scores.progress.tolist(), None if scores.success is None else scores.success.tolist()
        family, (slope, stalled) = self.served.family, trend(progress)
        summary = Summary(
            final_progress=progress[-1],
            final_success=success[-1] if success else None,
            trend=slope,
            stalled=stalled and (family.curve, options.mode) != ("flat", "sequence"),
        )
        # Scaling takes even a failure to 1, so the summary is of the values before it.
        raw = scores.logits[:, 0].tolist() if family.curve == "scaled" else None
        seen = family.seen_size(clip.size, options.context if options.mode == "prefix" else len(progress))
        return ProgressReply(
            **self.heading(options),
            **dict(clip.described(), size=seen),
            progress=stretched(raw) if raw else progress,
            success=success,
            log_probability=raw,
            summary=summary,
            timings=self.timings(),
        )
