"""POST /preference."""

from fastapi import Request

from headway.engine.scoring import Reader, Session
from headway.errors import RequestError
from headway.media.clip import Clip
from headway.schema import PreferenceOptions, PreferenceReply, Rollout
from headway.server.access import scoring_router
from headway.server.forms import documented_form, read_form, while_connected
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
    try:
        return await session.decoded(reader(session.sizing))
    except RequestError as error:
        raise type(error)(f"Rollout {name}: {error.detail}", error.code) from None


def _scored(clip: Clip) -> Rollout:
    return Rollout(
        frame_indices=clip.indices,
        timestamps=clip.timestamps,
        source_frames=clip.source_frames,
        source_size=clip.source_size,
        size=clip.size,
        thinned=clip.thinned,
    )


async def _compare(session: Session, first: Reader, second: Reader) -> PreferenceReply:
    a, b = await _read(session, first, "A"), await _read(session, second, "B")
    return PreferenceReply(
        **dict(session.served.provenance()),
        probability_a=await session.served.family.preference(session.run, session.query, a.frames, b.frames),
        a=_scored(a),
        b=_scored(b),
        timings=session.timings(),
    )


@router.post("/preference", openapi_extra=documented_form(PreferenceOptions, FILES))
async def preference(request: Request, state: Shared) -> PreferenceReply:
    """Which of two rollouts makes more progress on the task."""
    async with read_form(request, state) as form:
        options = form.options(PreferenceOptions, FILES)
        readers = [rollout(state.engine, form, options, suffix) for suffix in ("_a", "_b")]
        if "goal" in (served := state.engine.served(options.model)).kind.needs:
            raise RequestError(f"'{served.name}' cannot compare rollouts. Use a robometer model.", "not_supported")
        reply = await while_connected(request, _compare(await state.engine.session(options), *readers))
    state.metrics.observe(reply.model, reply.timings)
    return reply
