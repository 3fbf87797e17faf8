"""POST /evaluate_batch_npy, and the refusal of /evaluate_batch."""

import asyncio
import re
import sys
from dataclasses import dataclass
from typing import BinaryIO

from fastapi import Request, Response

from headway.engine.scoring import Reader, Session
from headway.errors import RequestError
from headway.media.arrays import Header, read_header
from headway.media.clip import Clip
from headway.media.resize import Sizing
from headway.media.stills import read_frames
from headway.models.family import Scores
from headway.schema import MAX_PIXELS, ProgressOptions, parse
from headway.server.access import scoring_router
from headway.server.authors import wire
from headway.server.authors.arrays import as_uint8
from headway.server.authors.describe import robometer
from headway.server.documents import read_json
from headway.server.forms import Form, about, documented_form, read_form, while_connected
from headway.server.state import Shared, State
from headway.tasks import together

router = scoring_router()
AT_ONCE = 8
"""Samples of one request that are in memory together: enough to fill a step."""
BODY = documented_form(wire.BatchOptions, {"sample_0_trajectory_frames": "A .npy [T,H,W,3] that a sample names."})
BODY["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]["sample_0"] = {
    "type": "string",
    "description": "A sample as JSON. `sample_1` and so on may follow.",
    "example": '{"sample_type": "progress", "trajectory": {"task": "open the drawer", '
    '"frames": {"__numpy_file__": "sample_0_trajectory_frames"}}}',
}


@dataclass
class _Sample:
    field: str
    options: ProgressOptions
    arrays: list[tuple[BinaryIO, Header]]
    """One for progress, and two for a preference."""


def _sample(field: str, form: Form, state: State, batch: wire.BatchOptions) -> _Sample:
    try:
        document = read_json(form.text(field), state.settings)
    except ValueError as error:
        raise RequestError(f"It is not JSON ({error}).", "invalid_field") from None
    trajectories, arrays = parse(wire.Sample, document).root.trajectories, []
    for trajectory in trajectories:
        if (file := form.file(trajectory.frames.name)) is None:
            raise RequestError(f"It names the file {trajectory.frames.name!r}, which was not sent.", "invalid_field")
        arrays.append((file, read_header(file, state.settings, any_number=True)))
    options = ProgressOptions(
        task=trajectories[0].task,
        model=robometer(state.engine, batch.model).name,
        mode="prefix" if batch.use_frame_steps and len(trajectories) == 1 else "sequence",
        max_frames=sys.maxsize,
        max_pixels=MAX_PIXELS,
    )
    return _Sample(field, options, arrays)


def _samples(form: Form, state: State) -> list[_Sample]:
    """Every sample, checked as far as its headers allow."""
    batch, samples = form.options(wire.BatchOptions), []
    count = sum(bool(re.fullmatch(r"sample_\d+", name)) for name in form.fields)
    for field in (f"sample_{number}" for number in range(max(1, count))):
        if field not in form.fields:
            raise RequestError(f"There is no {field}. Send sample_0, sample_1 and so on, as JSON.", "invalid_field")
        with about(field):
            samples.append(_sample(field, form, state, batch))
    frames, limit = (
        sum(header.frames for each in samples for _, header in each.arrays),
        state.settings.max_scored_frames,
    )
    if frames > limit:
        raise RequestError(
            f"The samples hold {frames:,} frames, past the limit of {limit:,}, which --max-scored-frames sets. Send "
            "them in several requests.",
            "too_many_frames",
        )
    return samples


def _reader(file: BinaryIO, header: Header, options: ProgressOptions, state: State) -> Reader:
    def decode(sizing: Sizing, most: int | None) -> Clip:
        with as_uint8(file, header) as array:
            return read_frames([array], options, sizing, state.settings, most)

    return lambda sizing, most: asyncio.to_thread(decode, sizing, most)


async def _score(sample: _Sample, session: Session, state: State, decoding: asyncio.Lock) -> Scores | float:
    readers = [_reader(file, header, sample.options, state) for file, header in sample.arrays]
    async with decoding:  # Samples may name the same file, and one request should not take every thread.
        clips = [(await session.read(reader, sample.options.mode)).frames for reader in readers]
    if len(clips) == 1:
        return await session.series(clips[0], sample.options)
    return await session.served.family.preference(session.run, session.query, *clips)


async def _evaluate(form: Form, state: State) -> wire.BatchReply:
    samples, sessions = await asyncio.to_thread(_samples, form, state), []
    for sample in samples:
        with about(sample.field):
            sessions.append(await state.engine.session(sample.options))
    waiting, results, decoding = zip(samples, sessions, strict=True), {}, asyncio.Lock()

    async def work() -> None:
        for sample, session in waiting:
            with about(sample.field):
                results[sample.field] = await _score(sample, session, state, decoding)

    await together(work() for _ in samples[:AT_ONCE])
    state.metrics.observe(sessions[-1].served.name, sessions[-1].timings())
    return _reply([results[sample.field] for sample in samples])


def _reply(results: list[Scores | float]) -> wire.BatchReply:
    odds = [result for result in results if isinstance(result, float)]
    series = [result for result in results if isinstance(result, Scores)]
    preferences = wire.Preferences(
        predictions=[int(each > 0.5) for each in odds], prediction_probs=odds, preference_labels=[1.0] * len(odds)
    )
    progress = wire.Progress(progress_pred=[each.progress.tolist() for each in series])
    success = wire.Success(success_probs=[each.success.tolist() for each in series if each.success is not None])
    return wire.BatchReply(
        outputs_preference=preferences if odds else None,
        outputs_progress=progress if series else None,
        outputs_success=success if series else None,
    )


@router.post("/evaluate_batch_npy", openapi_extra=BODY)
async def evaluate_batch_npy(request: Request, state: Shared) -> wire.BatchReply:
    """Progress and preference samples, with their frames as .npy files. Frames are neither thinned nor shrunk."""
    async with read_form(request, state) as form:
        return await while_connected(request, _evaluate(form, state))


@router.post("/evaluate_batch", status_code=422, response_class=Response, response_description="Refused")
async def evaluate_batch() -> None:
    """Always refused, since it names files on the server."""
    raise RequestError(
        "/evaluate_batch reads files on the server by path, which Headway never does. Upload the frames to "
        "/evaluate_batch_npy.",
        "not_supported",
    )
