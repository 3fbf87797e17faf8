"""Decodes videos in child processes, since a decoder stuck in native code can only be stopped by ending its process."""

import asyncio
import io
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from headway.config.settings import MediaLimits
from headway.errors import HeadwayError, MediaError, Overloaded, Unavailable
from headway.media.clip import Clip
from headway.media.cores import cores
from headway.media.frames import Frame, FrameStore, temporary_space
from headway.media.resize import Sizing
from headway.media.stills import require_rgb
from headway.schema import Sampling

_COMMAND = [sys.executable, "-P", "-m", "headway.media.worker"]
_LONGEST_TIMEOUT = 1e6  # seconds; a socket takes no infinite one
_SPARE_WORKERS = 6  # beyond one a core, so that short videos find a process while long ones run


class _Child:
    """One decoder process; `worker` describes the messages."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.callback(self._channel.close)
            self.process = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # out of reach of the terminal's Ctrl-C, so that accepted work can finish
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            )
            on_failure.pop_all()
        self._replies = self._channel.makefile("rb")

    def decode(
        self, descriptor: int, sampling: Sampling, sizing: Sizing, limits: MediaLimits, max_total_pixels: int | None
    ) -> Clip | HeadwayError:
        """The child's answer. If this raises instead, the child is in no state for another job."""
        allowed = min(limits.max_decode_seconds, _LONGEST_TIMEOUT)
        deadline = time.monotonic() + allowed
        store = FrameStore()
        frames: dict[int, Frame] = {}
        try:
            self._channel.settimeout(allowed)
            socket.send_fds(self._channel, [b"j"], [descriptor])
            self._channel.sendall(pickle.dumps((sampling, sizing, limits, max_total_pixels)))
            while (left := deadline - time.monotonic()) > 0:
                self._channel.settimeout(left)
                reply = pickle.load(self._replies)
                if isinstance(reply, HeadwayError):
                    return reply
                if isinstance(reply, Clip):
                    return replace(reply, frames=[frames[index] for index in reply.indices])
                index, shape = reply
                pixels = np.empty(shape, np.uint8)
                if self._replies.readinto(pixels.data) != pixels.nbytes:
                    raise EOFError
                frames[index] = store.add(pixels)
        except TimeoutError:
            pass
        except (OSError, EOFError, pickle.UnpicklingError):
            raise MediaError(
                "The decoder crashed on this video, which may be damaged or too large for the server's memory. "
                "Re-encode it as H.264 and try again.",
                "decoder_crashed",
            ) from None
        raise MediaError(
            f"Decoding took over {limits.max_decode_seconds:g} s. Send a shorter or smaller video, re-encode it in "
            "case it is damaged, or raise the server's --max-decode-seconds.",
            "decode_timeout",
        )

    def close(self) -> None:
        with self.process, self._channel, self._replies:
            self.process.kill()


class Decoders:
    """A pool of up to `workers` decoder processes, started on demand and reused. Further videos wait their turn."""

    def __init__(self, limits: MediaLimits, workers: int | None = None) -> None:
        self._limits = MediaLimits(**limits.model_dump(include=set(MediaLimits.model_fields)))
        self._threads = ThreadPoolExecutor(workers or cores() + _SPARE_WORKERS, "headway-decoder")
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self._busy: dict[threading.Event, _Child] = {}  # by the event that says their job was abandoned
        self._closed = False

    def start(self) -> None:
        """Starts a process ahead of the first video, without waiting for it to be ready."""
        with self._lock:
            if not (self._idle or self._busy or self._closed):
                self._idle.append(_Child())

    async def read_video(
        self, file: BinaryIO, sampling: Sampling, sizing: Sizing, max_total_pixels: int | None = None
    ) -> Clip:
        """The clip that `sampling` selects from the whole of `file`. Cancelling this ends the process at work on it."""
        require_rgb(sampling, "Videos")
        self._check_open()
        abandoned = threading.Event()
        try:
            work = self._threads.submit(self._read, file, sampling, sizing, max_total_pixels, abandoned)
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            with self._lock:
                abandoned.set()
                if child := self._busy.get(abandoned):
                    child.process.kill()
            raise

    def close(self) -> None:
        """Ends every process. Videos in progress or waiting fail with Unavailable."""
        with self._lock:
            self._closed = True
            for child in self._busy.values():
                child.process.kill()
        self._threads.shutdown()
        while self._idle:
            self._idle.pop().close()

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("The server is shutting down. Try again.", "shutting_down")

    def _read(
        self,
        file: BinaryIO,
        sampling: Sampling,
        sizing: Sizing,
        max_total_pixels: int | None,
        abandoned: threading.Event,
    ) -> Clip:
        self._check_open()
        with _on_disk(file) as descriptor, self._borrow(abandoned) as child:
            answer = child.decode(descriptor, _plain(sampling), sizing, self._limits, max_total_pixels)
        if isinstance(answer, HeadwayError):
            raise type(answer)(answer.detail, answer.code)  # raising `answer` would tie it to this frame in a cycle
        return answer

    @contextmanager
    def _borrow(self, abandoned: threading.Event) -> Iterator[_Child]:
        """A live child, which goes back to the pool unless the block raises or the job is abandoned."""
        child, reusable = self._take(), False
        try:
            with self._lock:
                self._busy[abandoned] = child
                if abandoned.is_set() or self._closed:
                    child.process.kill()
            yield child
            reusable = True
        except MediaError:
            self._check_open()  # a child that `close` killed did not crash
            raise
        finally:
            with self._lock:
                del self._busy[abandoned]
                reusable = reusable and not abandoned.is_set()
                if reusable:
                    self._idle.append(child)
            if not reusable:
                child.close()

    def _take(self) -> _Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).process.poll() is not None:
                child.close()
            return child
        try:
            return _Child()
        except OSError as error:
            raise Overloaded(f"The server cannot start a decoder ({error.strerror}). Try again later.") from None


def _plain(sampling: Sampling) -> Sampling:
    """The same choice of frames in the base class, so that a child need not import a subclass's module."""
    fields = sampling.model_dump(include={"fps", "start", "end", "frame_indices"})
    return Sampling(**fields, max_frames=sampling.frame_cap or sys.maxsize)


@contextmanager
def _on_disk(file: BinaryIO) -> Iterator[int]:
    """A descriptor of the file's bytes: its own, or that of an unlinked copy."""
    with ExitStack() as stack:
        with temporary_space():
            try:
                file.fileno()  # moves a spooled file to disk
            except io.UnsupportedOperation:
                # A second BytesIO shares the bytes and not the position, which another job may be using.
                source = io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file
                source.seek(0)
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, file)
            file.flush()
        yield file.fileno()
