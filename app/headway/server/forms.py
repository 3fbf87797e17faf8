"""Multipart requests: their fields, and dropping work whose client has gone."""

import asyncio
from collections.abc import AsyncIterator, Container, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any, BinaryIO, TypeVar

from fastapi import Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from headway.errors import RequestError
from headway.schema import parse
from headway.server.multipart import Parts
from headway.server.state import State
from headway.tasks import running

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class Form:
    def __init__(self, parts: Parts) -> None:
        self.fields: dict[str, list[str | BinaryIO]] = {}
        for name, value in parts.items:
            self.fields.setdefault(name, []).append(value)

    def text(self, name: str) -> str:
        value, *others = self.fields[name]
        if others:
            raise RequestError(f"The field {name[:60]!r} was sent twice.", "invalid_field")
        if not isinstance(value, str):
            raise RequestError(f"'{name}' is a text field, and was sent as a file.", "invalid_field")
        return value

    def options(self, kind: type[M], files: Container[str] = ()) -> M:
        """The text fields. `files` names the fields that are not text."""
        known = kind.model_fields
        return parse(
            kind, {name: self.text(name) if name in known else "" for name in self.fields if name not in files}
        )

    def files(self, name: str) -> list[BinaryIO]:
        values = self.fields.get(name, [])
        uploads = [value for value in values if not isinstance(value, str)]
        if len(uploads) < len(values):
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


@asynccontextmanager
async def read_form(request: Request, state: State) -> AsyncIterator[Form]:
    """Admit a request and read its upload. Its place and its files are held until the block ends."""
    with (
        closing(Parts(request.headers.get("content-type", ""), state.settings)) as parts,
        state.admission.request(request) as body,
    ):
        state.engine.require_room()
        await parts.read(body)
        yield Form(parts)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Run `work`, and cancel it if the client hangs up. The request's body must have been read."""
    async with running([work, request.receive()]) as (task, hang_up):
        await asyncio.wait([task, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()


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


@contextmanager
def about(part: str) -> Iterator[None]:
    """Say which part of the request a refusal is about."""
    try:
        yield
    except RequestError as error:
        raise type(error)(f"{part}: {error.detail}", error.code) from None
