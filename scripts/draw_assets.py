"""Draw the clips that ship in app/headway/assets: a robot arm doing "put the red block in the bowl".

Recorded golden files hold a digest of the golden clip, so a change to its pixels means recording them again.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image, ImageDraw

ASSETS = Path(__file__).resolve().parents[1] / "app" / "headway" / "assets"

SCENE = (320, 240)  # Every coordinate below is in these units.
OVERSAMPLE = 4
FPS, EXAMPLE_FRAMES = 10, 50
GOLDEN_SIZE, GOLDEN_FRAMES = (256, 192), 4

INK, SHELL, STEEL, ORANGE, SHADOW = "#2b3440", "#f7f8fa", "#66727f", "#f59a23", "#bd9160"
SHOULDER = (52.0, 142.0)
UPPER_ARM, FOREARM = 112.0, 120.0
REACH = 48.0  # From the wrist down to the centre of a held block.
BLOCK = 13.0  # Half its side.
BOWL_X, FLOOR = 252.0, 212.0

Point = tuple[float, float]


class Pose(NamedTuple):
    x: float  # The point between the fingertips.
    y: float
    gap: float  # Between each finger and the block.
    block_x: float
    block_y: float


KEYFRAMES = (
    (0.00, Pose(120, 160, 9, 126, 197)),
    (0.18, Pose(126, 197, 9, 126, 197)),
    (0.24, Pose(126, 197, 0, 126, 197)),
    (0.44, Pose(170, 144, 0, 170, 144)),
    (0.74, Pose(BOWL_X - 6, 146, 0, BOWL_X - 6, 146)),
    (0.90, Pose(BOWL_X, 174, 0, BOWL_X, 174)),
    (1.00, Pose(BOWL_X, 167, 9, BOWL_X, 181)),
)


class Canvas:
    """Shapes in scene units, drawn large so that scaling down smooths their edges."""

    def __init__(self) -> None:
        self.image = Image.new("RGB", (SCENE[0] * OVERSAMPLE, SCENE[1] * OVERSAMPLE))
        self._pen = ImageDraw.Draw(self.image)

    def box(self, bounds: Sequence[float], colour: str, radius: float = 0) -> None:
        self._pen.rounded_rectangle(_scaled(bounds), radius * OVERSAMPLE, fill=colour)

    def oval(self, centre: Point, across: float, down: float, colour: str, degrees: Point = (0, 360)) -> None:
        x, y = centre
        self._pen.chord(_scaled((x - across, y - down, x + across, y + down)), *degrees, fill=colour)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        self.oval(centre, radius, radius, colour)

    def rod(self, start: Point, end: Point, width: float, colour: str) -> None:
        self._pen.line(_scaled((*start, *end)), fill=colour, width=round(width * OVERSAMPLE))
        self.disc(start, width / 2, colour)
        self.disc(end, width / 2, colour)


def _scaled(values: Sequence[float]) -> list[int]:
    return [round(value * OVERSAMPLE) for value in values]


def pose_at(time: float) -> Pose:
    """Ease between keyframes. Time runs from 0 to 1."""
    (start, before), (end, after) = next(pair for pair in pairwise(KEYFRAMES) if time <= pair[1][0])
    share = (1 - math.cos(math.pi * (time - start) / (end - start))) / 2
    return Pose(*(a + (b - a) * share for a, b in zip(before, after, strict=True)))


def elbow_for(wrist: Point) -> Point:
    """Two-link inverse kinematics, elbow up."""
    span = math.dist(SHOULDER, wrist)
    bend = math.acos((UPPER_ARM**2 + span**2 - FOREARM**2) / (2 * UPPER_ARM * span))
    angle = math.atan2(wrist[1] - SHOULDER[1], wrist[0] - SHOULDER[0]) - bend
    return SHOULDER[0] + UPPER_ARM * math.cos(angle), SHOULDER[1] + UPPER_ARM * math.sin(angle)


def draw_room(canvas: Canvas) -> None:
    canvas.box((0, 0, *SCENE), "#cfdfe8")
    canvas.box((0, 160, 320, 168), "#b4c8d4")
    canvas.box((0, 168, 320, 230), "#dcb482")
    for x, y, length in ((96, 178, 70), (250, 174, 60), (150, 221, 56), (8, 224, 48), (166, 194, 30)):
        canvas.rod((x, y), (x + length, y), 1, "#d0a571")
    canvas.box((0, 230, 320, 240), "#a87a49")
    canvas.oval((SHOULDER[0] + 3, FLOOR - 2), 42, 7, SHADOW)
    canvas.oval((BOWL_X + 3, FLOOR), 36, 6, SHADOW)


def draw_block(canvas: Canvas, x: float, y: float) -> None:
    canvas.box((x - BLOCK, y - BLOCK, x + BLOCK, y + BLOCK), "#a81f24", 3)
    canvas.box((x - BLOCK, y - BLOCK, x + BLOCK - 3, y + BLOCK - 3), "#e03a36", 3)
    canvas.rod((x - BLOCK + 4, y - BLOCK + 4), (x + 2, y - BLOCK + 4), 2, "#f4857a")


def draw_arm(canvas: Canvas, pose: Pose) -> None:
    x, y = wrist = (pose.x, pose.y - REACH)
    elbow = elbow_for(wrist)
    base = SHOULDER[0]
    canvas.box((base - 19, SHOULDER[1], base + 19, FLOOR - 8), INK, 5)
    canvas.box((base - 17, SHOULDER[1], base + 17, FLOOR - 10), SHELL, 4)
    canvas.box((base - 17, 178, base + 17, 185), ORANGE)
    canvas.box((base - 32, FLOOR - 16, base + 32, FLOOR), INK, 4)

    finger = BLOCK + pose.gap + 2.5
    for side in (-finger, finger):
        canvas.rod((x + side, y + 27), (x + side, pose.y + 4), 5, INK)
    canvas.box((x - 8, y, x + 8, y + 22), STEEL)
    canvas.box((x - 28, y + 19, x + 28, y + 30), INK, 3)
    canvas.rod((x - 18, y + 24.5), (x + 18, y + 24.5), 2, ORANGE)

    for start, end, width in ((SHOULDER, elbow, 26), (elbow, wrist, 20)):
        canvas.rod(start, end, width + 4, INK)
        canvas.rod(start, end, width, SHELL)
        canvas.rod(start, end, width / 4, ORANGE)
    for joint, radius in ((SHOULDER, 20), (elbow, 17), (wrist, 13)):
        for share, colour in ((1.0, INK), (0.7, ORANGE), (0.3, INK)):
            canvas.disc(joint, radius * share, colour)


def draw_frame(time: float, size: tuple[int, int] = SCENE) -> Image.Image:
    pose, canvas, rim = pose_at(time), Canvas(), (BOWL_X, FLOOR - 30)
    draw_room(canvas)
    if pose.block_x < rim[0] - 40:
        canvas.oval((pose.block_x + 2, FLOOR - 2), 18 * (pose.block_y / FLOOR) ** 2, 3.5, SHADOW)
    canvas.oval(rim, 42, 8, "#8cc4ea")
    canvas.oval(rim, 39, 6, "#1c4f80")
    draw_block(canvas, pose.block_x, pose.block_y)
    draw_arm(canvas, pose)
    # The bowl's near wall goes on last, to hide what is inside.
    canvas.box((BOWL_X - 18, FLOOR - 6, BOWL_X + 18, FLOOR + 1), "#1c4f80", 2)
    canvas.oval(rim, 42, 28, "#2f7fc1", (5, 175))
    canvas.rod((BOWL_X - 41, rim[1] + 2), (BOWL_X + 41, rim[1] + 2), 3, "#8cc4ea")
    return canvas.image.resize(size, Image.Resampling.BOX)


def draw_clip(count: int, size: tuple[int, int] = SCENE) -> list[Image.Image]:
    return [draw_frame(index / (count - 1), size) for index in range(count)]


def write_video(path: Path, frames: Sequence[Image.Image]) -> None:
    with av.open(str(path), "w", options={"movflags": "+faststart", "fflags": "+bitexact"}) as container:
        # One thread, because x264's output depends on how many it has.
        stream = container.add_stream("libx264", FPS, options={"crf": "20", "preset": "veryslow", "threads": "1"})
        stream.width, stream.height = frames[0].size
        stream.pix_fmt = "yuv420p"
        # Tagged as BT.601, which the conversion from RGB uses: a browser would otherwise guess.
        stream.codec_context.colorspace = 6
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def write_strip(path: Path, frames: Sequence[Image.Image]) -> None:
    """Stack frames top to bottom in one PNG."""
    width, height = frames[0].size
    strip = Image.new("RGB", (width, height * len(frames)))
    for index, frame in enumerate(frames):
        strip.paste(frame, (0, height * index))
    strip.save(path, optimize=True)


def main() -> None:
    example = draw_clip(EXAMPLE_FRAMES)
    write_video(ASSETS / "example.mp4", example)
    example[-1].save(ASSETS / "example-goal.png", optimize=True)
    write_strip(ASSETS / "golden-clip.png", draw_clip(GOLDEN_FRAMES, GOLDEN_SIZE))


if __name__ == "__main__":
    main()
