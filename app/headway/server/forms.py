"""Multipart requests: reading them within limits, and dropping work whose client has gone."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from headway.config.settings import ServerSettings
from headway.errors import RequestError, TooLarge
from headway.media.frames import temporary_space
from headway.schema import parse

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class _Parser(MultiPartParser):
    spool_max_size = 4 * 2**20  # Holds a typical clip as an array, which is quicker to read from memory.
    ended = False

    def on_end(self) -> None:
        self.ended = True


@dataclass(frozen=True)
class Form:
    parts: FormData

    def options(self, kind: type[M], files: Mapping[str, str]) -> M:
        """The text fields. `files` names the fields that are not text."""
        fields: dict[str, str] = {}
        for name, value in self.parts.multi_items():
            if name in files:
                continue
            if name in fields:
                raise RequestError(f"The field {name[:60]!r} was sent twice.", "invalid_field")
            if isinstance(value, UploadFile) and name in kind.model_fields:
                raise RequestError(f"'{name}' is a text field, and was sent as a file.", "invalid_field")
            fields[name] = value if isinstance(value, str) else ""
        return parse(kind, fields)

    def files(self, name: str) -> list[BinaryIO]:
        uploads = [value.file for value in self.parts.getlist(name) if isinstance(value, UploadFile)]
        if len(uploads) < len(self.parts.getlist(name)):
            raise RequestError(
                f"'{name}' must be an uploaded file, never a path or a URL. With curl, write -F {name}=@FILE.",
                "invalid_field",
            )
        return uploads

    def file(self, name: str) -> BinaryIO | None:
        uploads = self.files(name)
        if len(uploads) > 1:
            raise RequestError(f"'{name}' was sent {len(uploads)} times. Send one for each request.", "invalid_field")
        return uploads[0] if uploads else None


async def _counted(request: Request, limit: int) -> AsyncGenerator[bytes]:
    def check(size: int) -> None:
        if size > limit:
            raise TooLarge(f"The request is past the limit of {limit:,} bytes, which --max-upload-bytes sets.")

    check(int(request.headers.get("content-length", 0)))
    received = 0
    async for chunk in request.stream():
        check(received := received + len(chunk))
        yield chunk


@asynccontextmanager
async def read_form(request: Request, settings: ServerSettings) -> AsyncIterator[Form]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise RequestError("Send multipart/form-data, as `curl -F video=@FILE -F task=TEXT` does.", "not_multipart")
    body = _counted(request, settings.max_upload_bytes)
    parser = _Parser(request.headers, body, max_files=settings.max_scored_frames + 1)
    try:
        with temporary_space():
            parts = await parser.parse()
    except MultiPartException as error:
        raise RequestError(f"The form cannot be read. {error.message}", "bad_form") from None
    try:
        if not parser.ended:
            raise RequestError("The form ends before its closing boundary, so some of it is missing.", "bad_form")
        yield Form(parts)
    finally:
        await parts.close()


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Run `work`, and cancel it if the client hangs up. The request's body must have been read."""
    task, hang_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        hang_up.cancel()


def documented_form(kind: type[BaseModel], files: Mapping[str, str]) -> dict[str, Any]:
    """OpenAPI's description of a form. `files` describes each file field; those named `frames...` repeat."""
    schema, binary = kind.model_json_schema(), {"type": "string", "format": "binary"}
    fields = {
        name: ({"type": "array", "items": binary} if name.startswith("frames") else binary) | {"description": text}
        for name, text in files.items()
    }
    for name, field in schema["properties"].items():
        # A form has no null, and a list is comma-separated text.
        typed = {key: value for key, value in (field | field.get("anyOf", [{}])[0]).items() if value is not None}
        typed.pop("anyOf", None)
        fields[name] = {"type": "string", "description": field["description"]} if "items" in typed else typed
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": {"schema": schema | {"properties": fields}}},
        }
    }
