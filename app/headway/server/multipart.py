"""Splits a multipart body into parts, with memory and open files that do not grow with their size or number."""

import io
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import BinaryIO, cast

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from headway.config.settings import ServerSettings
from headway.errors import RequestError, TooLarge
from headway.media.frames import temporary_space

MEMORY_BYTES = 4 * 2**20
"""Holds a typical clip as an array, which is quicker to read from memory."""
INLINE_PARTS = 32
"""A chunk that stays in memory and has fewer parts is parsed in less time than it takes to hand it to a thread."""
VIDEOS = ("video", "video_a", "video_b")
"""Each gets a file to itself, which a decoder process can be handed without a copy."""


def spool() -> BinaryIO:
    """An unlinked temporary file that stays in memory while it is small."""
    return cast(BinaryIO, tempfile.SpooledTemporaryFile(MEMORY_BYTES))


class _Slice(io.BufferedIOBase):
    """A stretch of a file, read as if it were all of one."""

    def __init__(self, file: BinaryIO, lock: threading.Lock, start: int, size: int) -> None:
        self._file, self._lock, self._start, self._size, self._at = file, lock, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, (0, self._at, self._size)[whence] + offset)
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        start = min(self._at, self._size)
        with self._lock:
            self._file.seek(self._start + start)
            data = self._file.read(self._size - start if size is None or size < 0 else min(size, self._size - start))
        self._at += len(data)
        return data


class Parts:
    """Text parts become `str`. The files of `items` last until `close`."""

    def __init__(self, content_type: str, settings: ServerSettings) -> None:
        kind, options = parse_options_header(content_type)
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise RequestError(
                "Send multipart/form-data with its boundary, as `curl -F video=@FILE -F task=TEXT` does.",
                "not_multipart",
            )
        self.items: list[tuple[str, str | BinaryIO]] = []
        self._boundary, self._settings = options[b"boundary"], settings
        self._shared, self._lock = spool(), threading.Lock()
        self._videos: dict[str, BinaryIO] = {}
        self._text_bytes, self._ended = 0, False

    async def read(self, body: AsyncIterator[bytes]) -> None:
        received = 0
        try:
            parser = MultipartParser(
                self._boundary,
                {
                    "on_part_begin": self._begin,
                    "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._open,
                    "on_part_data": self._write,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
            async for chunk in body:
                received += len(chunk)
                with temporary_space():
                    if received <= MEMORY_BYTES and chunk.count(b"\r\n--" + self._boundary) < INLINE_PARTS:
                        parser.write(chunk)
                    elif chunk:
                        await run_in_threadpool(parser.write, chunk)
        except FormParserError as error:
            raise RequestError(f"The form cannot be read as multipart/form-data: {error}.", "bad_form") from None
        except UnicodeDecodeError:
            raise RequestError(
                "The form has text that is not UTF-8. Encode text as UTF-8, and give each file a filename: with "
                "curl, write -F NAME=@FILE.",
                "bad_form",
            ) from None
        if not self._ended:
            raise RequestError("The form ends before its closing boundary, so some of it is missing.", "bad_form")

    def close(self) -> None:
        for file in (self._shared, *self._videos.values()):
            with suppress(OSError):  # On a full disk it fails to flush, and closes all the same.
                file.close()

    def _begin(self) -> None:
        if len(self.items) >= self._settings.max_parts:
            raise TooLarge(
                f"The form has over {self._settings.max_parts:,} parts, which --max-parts sets. Send the frames as a "
                "video or as one .npy.",
                "too_many_parts",
            )
        self._header, self._value, self._text = bytearray(), bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, self._disposition = parse_options_header(bytes(self._value))
        self._header.clear()
        self._value.clear()

    def _open(self) -> None:
        if b"name" not in self._disposition:
            raise RequestError("A part of the form has no name in its Content-Disposition.", "bad_form")
        self._count_text(len(self._disposition[b"name"]))
        self._name, self._start = self._disposition[b"name"].decode(), self._shared.tell()
        self._file = self._shared if b"filename" in self._disposition else None
        if self._file and self._name in VIDEOS and self._name not in self._videos:
            self._file = self._videos[self._name] = spool()

    def _count_text(self, size: int) -> None:
        self._text_bytes += size
        if self._text_bytes > self._settings.max_text_bytes:
            raise TooLarge(
                f"The form's text is past {self._settings.max_text_bytes:,} bytes, which --max-text-bytes sets. "
                "A file needs a filename: with curl, write -F NAME=@FILE.",
                "text_too_long",
            )

    def _write(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(memoryview(data)[start:end])
        else:
            self._count_text(end - start)
            self._text += data[start:end]

    def _end_part(self) -> None:
        file = self._file
        if file is self._shared:
            file = cast(BinaryIO, _Slice(file, self._lock, self._start, file.tell() - self._start))
        self.items.append((self._name, file or self._text.decode()))

    def _end(self) -> None:
        for file in (self._shared, *self._videos.values()):
            file.seek(0)  # This flushes, so that a full disk shows now.
        self._ended = True
