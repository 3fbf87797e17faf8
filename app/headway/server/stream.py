"""WS /stream: one JSON message of options, then a reply for each frame."""

import asyncio
import base64
import io
import logging
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel
from starlette.types import Message

from headway.engine.stream import Stream
from headway.errors import Forbidden, HeadwayError, RequestError, Unauthorized
from headway.schema import StreamOptions, parse
from headway.server.access import authorize
from headway.server.documents import read_json
from headway.server.problems import conclude
from headway.server.state import Shared, State
from headway.tasks import running

log = logging.getLogger(__name__)
router = APIRouter()
REFUSED, FAILED, RESTARTING, TRY_AGAIN = 1008, 1011, 1012, 1013


class _Restart(Exception):
    """The server is going, and the client should carry on elsewhere."""


async def _receive(socket: WebSocket, state: State, seconds: float, flag: str) -> Message:
    async with running([socket.receive(), state.closing.wait()]) as (receiving, closing):
        done, _ = await asyncio.wait([receiving, closing], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    if state.closing.is_set():
        raise _Restart
    if not done:
        raise RequestError(f"Nothing came for {seconds:g} s, which {flag} sets.", "stream_idle")
    if receiving.result()["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return receiving.result()


async def _send(socket: WebSocket, state: State, reply: BaseModel) -> None:
    try:
        async with asyncio.timeout(state.settings.stream_idle_seconds):
            await socket.send_text(reply.model_dump_json())
    except (TimeoutError, RuntimeError):  # The client reads nothing, or the connection was closed meanwhile.
        raise WebSocketDisconnect from None


async def _open(message: Message, state: State) -> tuple[Stream, StreamOptions]:
    try:
        fields = read_json(message.get("text") or "", state.settings)
    except ValueError:
        raise RequestError('A stream opens with a JSON text message, such as {"task": "..."}.', "bad_message") from None
    options, settings = parse(StreamOptions, fields), state.settings
    try:
        goal = None if options.goal is None else io.BytesIO(base64.b64decode(options.goal))
    except ValueError:
        raise RequestError("goal must be an image file in base64.", "invalid_field") from None
    session = await state.engine.session(options, goal)
    return Stream(session, options, settings.max_stream_frames, settings.max_stream_bytes), options


async def _converse(socket: WebSocket, state: State) -> None:
    idle = state.settings.stream_idle_seconds, "--stream-idle-seconds"
    opening = min(idle, (state.settings.upload_idle_seconds, "--upload-idle-seconds"))
    stream, options = await _open(await _receive(socket, state, *opening), state)
    await _send(socket, state, stream.ready)
    while True:  # The next frame is not read until this one is answered, which holds a fast sender back.
        frame = (await _receive(socket, state, *idle)).get("bytes")
        if frame is None:
            raise RequestError(
                "After the first, each message is one frame as binary: JPEG, PNG or .npy.", "bad_message"
            )
        stream.session.restart_clock()
        score = await stream.push(await stream.session.decoded(state.engine.still(io.BytesIO(frame), options)))
        if score:
            await _send(socket, state, score)
            state.metrics.observe(stream.ready.model, stream.session.timings())


async def _serve(socket: WebSocket, state: State) -> None:
    try:
        try:
            await authorize(socket, state)
        except Unauthorized:
            await socket.accept()  # Few clients show why a handshake failed, so the reason goes in a message.
            raise
        await socket.accept()
        with state.admission.stream():
            await _converse(socket, state)
    except (WebSocketDisconnect, Forbidden):
        raise  # Another site's page is refused at the handshake.
    except (_Restart, asyncio.CancelledError):
        await socket.close(RESTARTING, "shutting_down")
    except Exception as error:
        if not isinstance(error, HeadwayError):
            log.exception("A stream failed")
        told = conclude(socket, error)
        await _send(socket, state, told)
        await socket.close({429: TRY_AGAIN, 503: TRY_AGAIN, 500: FAILED}.get(told.status, REFUSED), told.code)


@router.websocket("/stream")
async def stream(socket: WebSocket, state: Shared) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # The client has gone, and closing twice is an error.
        await _serve(socket, state)
