"""WS /stream: one JSON message of options, then a reply for each frame."""

import asyncio
import base64
import io
import logging
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic_core import from_json
from starlette.types import Message

from headway.engine.stream import Stream
from headway.errors import HeadwayError, Overloaded, RequestError
from headway.schema import StreamOptions, parse
from headway.server.access import authorize
from headway.server.problems import problem
from headway.server.state import Shared, State

log = logging.getLogger(__name__)
router = APIRouter()
REFUSED, FAILED, TRY_AGAIN = 1008, 1011, 1013


async def _receive(socket: WebSocket, seconds: float) -> Message:
    try:
        async with asyncio.timeout(seconds):
            message = await socket.receive()
    except TimeoutError:
        raise RequestError(
            f"Nothing came for {seconds:g} s, which --stream-idle-seconds sets.", "stream_idle"
        ) from None
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message


async def _open(message: Message, state: State) -> tuple[Stream, StreamOptions]:
    try:
        fields = from_json(message.get("text") or "")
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
    idle = state.settings.stream_idle_seconds
    stream, options = await _open(await _receive(socket, idle), state)
    await socket.send_text(stream.ready.model_dump_json())
    while True:  # The next frame is not read until this one is answered, which holds a fast sender back.
        frame = (await _receive(socket, idle)).get("bytes")
        if frame is None:
            raise RequestError(
                "After the first, each message is one frame as binary: JPEG, PNG or .npy.", "bad_message"
            )
        stream.session.restart_clock()
        score = await stream.push(await stream.session.decoded(state.engine.still(io.BytesIO(frame), options)))
        if score:
            await socket.send_text(score.model_dump_json())
            state.metrics.observe(stream.ready.model, stream.session.timings())


@router.websocket("/stream")
async def stream(socket: WebSocket, state: Shared) -> None:
    await socket.accept()
    state.streams += 1
    try:
        await authorize(socket, state)
        if state.streams > state.settings.max_streams:
            raise Overloaded(f"{state.settings.max_streams} streams are open, which is --max-streams. Try again.")
        await _converse(socket, state)
    except WebSocketDisconnect:
        state.metrics.count("/stream", 200)
    except Exception as error:
        if not isinstance(error, HeadwayError):
            log.exception("A stream failed")
        told = problem(error)
        state.metrics.count("/stream", told.status)
        with suppress(WebSocketDisconnect, RuntimeError):
            await socket.send_text(told.model_dump_json())
            await socket.close({429: TRY_AGAIN, 503: TRY_AGAIN, 500: FAILED}.get(told.status, REFUSED), told.code)
    finally:
        state.streams -= 1
