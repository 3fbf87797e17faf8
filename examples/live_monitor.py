"""Watch an episode as it runs, and stop it once it has succeeded or stalled.

    python examples/live_monitor.py rollout.mp4 --task "open the drawer"

A recording stands in for the camera, and needs PyAV. On a robot, give `monitor` your own frames.
The exit code is 0 for a success, 3 for a stall, 4 if the frames end first, and 1 for an error.
"""

import argparse
from collections.abc import Iterable, Iterator

import av
import numpy as np
from numpy.typing import NDArray

from headway import Client, HeadwayError, Stream

EXIT_CODES = {"succeeded": 0, "stalled": 3, "ended": 4}


def monitor(stream: Stream, frames: Iterable[NDArray[np.uint8]], threshold: float, patience: int) -> str:
    """Why the episode should stop. A stall must last `patience` frames, since a robot may only be pausing."""
    stalled_for = 0
    for frame in frames:
        score = stream.push(frame)
        success = "" if score.success is None else f"  success {score.success:.3f}"
        print(f"frame {score.index:4}  progress {score.progress:.3f}{success}  trend {score.trend:+.4f}", flush=True)
        # Success comes first: a finished task has stopped making progress too.
        if (score.progress if score.success is None else score.success) >= threshold:
            return "succeeded"
        stalled_for = stalled_for + 1 if score.stalled else 0
        if stalled_for >= patience:
            return "stalled"
    return "ended"


def camera(source: str, fps: float) -> Iterator[NDArray[np.uint8]]:
    """RGB frames at about `fps`. For OpenCV's, which are BGR, open the stream with channels="bgr"."""
    last_tick = None
    with av.open(source) as container:
        video = container.streams.video[0]
        for number, frame in enumerate(container.decode(video)):
            seconds = number / video.codec_context.framerate if frame.time is None else frame.time  # a bare stream
            if (tick := int(seconds * fps + 1e-6)) != last_tick:
                last_tick = tick
                yield np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--task")
    parser.add_argument("--goal", help="the goal image, for the goal family")
    parser.add_argument("--url", help="default: $HEADWAY_URL, or http://localhost:8000")
    parser.add_argument("--model")
    parser.add_argument("--fps", type=float, default=3)
    parser.add_argument("--threshold", type=float, default=0.8, help="on success, or on progress where there is none")
    parser.add_argument("--patience", type=int, default=6, help="stalled frames in a row that stop the episode")
    args = parser.parse_args()

    try:
        with Client(args.url) as client, client.stream(args.task, goal=args.goal, model=args.model) as stream:
            reason = monitor(stream, camera(args.video, args.fps), args.threshold, args.patience)
    except (HeadwayError, av.FFmpegError) as error:
        raise SystemExit(f"Error: {error}") from None
    print(f"stop: {reason}")
    raise SystemExit(EXIT_CODES[reason])


if __name__ == "__main__":
    main()
