"""The child process of `Decoders`: `python -m headway.media.worker SOCKET_FD`.

A job is a file descriptor, then (sampling, sizing, limits, max_total_pixels). The answer is (index, shape) and the raw
pixels for each frame, then the Clip or a HeadwayError. Messages are pickles that these two processes write; no upload
is read as one.
"""

import fcntl
import io
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from headway.errors import HeadwayError
from headway.media.frames import Pixels
from headway.media.video import sample_video


class _OwnPosition(io.RawIOBase):
    """Reads a descriptor without moving its offset, which the parent and other jobs on the same file share."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._descriptor).st_size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        with suppress(OSError):  # a damaged index can point anywhere, which reads as the end of the file
            count = os.preadv(self._descriptor, [buffer], self._position)
            self._position += count
            return count
        return 0

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()


def _die_with_parent() -> None:
    """Only the parent holds the other end of stdin. When it closes, SIGIO ends even a decoder stuck in native code."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)


def serve(channel: socket.socket) -> None:
    def send(message: object) -> None:
        channel.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def send_frame(index: int, pixels: Pixels) -> None:
        send((index, pixels.shape))
        channel.sendall(pixels.data)

    with channel.makefile("rb") as jobs:
        while descriptors := socket.recv_fds(channel, 1, 1)[1]:
            sampling, sizing, limits, max_total_pixels = pickle.load(jobs)
            try:
                with io.BufferedReader(_OwnPosition(descriptors[0])) as file:
                    clip = sample_video(file, sampling, sizing, limits, send_frame, max_total_pixels)
                send(clip)
            except HeadwayError as error:
                send(error)


def main() -> None:
    _die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # the server's event loop and the thread that feeds the device come first
    with suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])))


if __name__ == "__main__":
    main()
