"""POST /preference."""

from fastapi import Request

from headway.engine.scoring import Reader, Session
from headway.errors import RequestError
from headway.media.clip import Clip
from headway.schema import PreferenceOptions, PreferenceReply
from headway.server.access import scoring_router
from headway.server.forms import about, documented_form, read_form, while_connected
from headway.server.progress import rollout
from headway.server.state import Shared

router = scoring_router()
FILES = {
    "video_a": "Rollout A, as a video file.",
    "video_b": "Rollout B, as a video file.",
    "frames_a": "In place of `video_a`: one uint8 .npy [T,H,W,3], or an image file for each frame.",
    "frames_b": "In place of `video_b`, likewise.",
}


async def _read(session: Session, reader: Reader, name: str) -> Clip:
    with about(f"Rollout {name}"):
        return await session.read(reader)


async def _compare(session: Session, first: Reader, second: Reader, max_pixels: int) -> PreferenceReply:
    a, b = await _read(session, first, "A"), await _read(session, second, "B")
    return PreferenceReply(
        **dict(session.served.provenance()),
        probability_a=await session.served.family.preference(session.run, session.query, a.frames, b.frames),
        max_pixels=max_pixels,
        a=a.described(),
        b=b.described(),
        timings=session.timings(),
    )


@router.post("/preference", openapi_extra=documented_form(PreferenceOptions, FILES))
async def preference(request: Request, state: Shared) -> PreferenceReply:
    """Which of two rollouts makes more progress on the task."""
    async with read_form(request, state) as form:
        options = form.options(PreferenceOptions, FILES)
        first, second = [rollout(state.engine, form, options, suffix) for suffix in ("_a", "_b")]
        if "goal" in (served := state.engine.served(options.model)).kind.needs:
            raise RequestError(f"'{served.name}' cannot compare rollouts. Use a robometer model.", "not_supported")
        session = await state.engine.session(options)
        reply = await while_connected(request, _compare(session, first, second, options.max_pixels))
    state.metrics.observe(reply.model, reply.timings)
    return reply
