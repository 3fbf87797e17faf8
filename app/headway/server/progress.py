"""POST /progress."""

from fastapi import Request

from headway.engine.scoring import Reader
from headway.engine.service import Engine
from headway.errors import RequestError
from headway.schema import ProgressOptions, ProgressReply, Sampling
from headway.server.access import scoring_router
from headway.server.forms import Form, documented_form, read_form, while_connected
from headway.server.state import Shared

router = scoring_router()
FILES = {
    "video": "A video file.",
    "frames": "In place of `video`: one uint8 .npy [T,H,W,3], or an image file for each frame.",
    "goal": "An image of the finished task, for the `goal` family.",
}


def rollout(engine: Engine, form: Form, sampling: Sampling, suffix: str = "") -> Reader:
    video, frames = form.file(f"video{suffix}"), form.files(f"frames{suffix}")
    if bool(video) == bool(frames):
        raise RequestError(f"Send `video{suffix}` or `frames{suffix}`{', not both' if video else ''}.", "invalid_field")
    return engine.video(video, sampling) if video else engine.frames(frames, sampling)


@router.post("/progress", openapi_extra=documented_form(ProgressOptions, FILES))
async def progress(request: Request, state: Shared) -> ProgressReply:
    """Progress and success for each sampled frame of a rollout."""
    async with read_form(request, state) as form:
        options = form.options(ProgressOptions, FILES)
        reader = rollout(state.engine, form, options)
        session = await state.engine.session(options, form.file("goal"))
        reply = await while_connected(request, session.progress(reader, options))
    state.metrics.observe(reply.model, reply.timings)
    return reply
