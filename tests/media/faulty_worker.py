"""The decoder process, except that a file can order it to hang or crash."""

import ctypes
import os
import signal
from pathlib import Path

from headway.media import worker
from headway.media.video import sample_video


def obey(file, *arguments):
    order, _, marker = file.read(1000).partition(b" ")
    if order == b"hang":
        Path(marker.decode()).touch()
        ctypes.PyDLL(None).sleep(120)  # native code that holds the interpreter's lock
    if order == b"crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return sample_video(file, *arguments)


worker.sample_video = obey
worker.main()
