"""Test cards: frames that state their own number, orientation and colours, on a grid of 10 columns by 6 rows."""

import numpy as np

HIGH, LOW = 200, 40
PATCHES = np.array(
    [
        (HIGH, LOW, LOW),
        (LOW, HIGH, LOW),
        (LOW, LOW, HIGH),
        (HIGH, HIGH, LOW),
        (LOW, HIGH, HIGH),
        (HIGH, LOW, HIGH),
        (180, 130, 80),
        (32, 32, 32),
        (128, 128, 128),
        (224, 224, 224),
    ]
)
COLOUR_TOLERANCE = 8


def draw_card(number, size=(96, 160)):
    """The card for a frame number below 1024."""
    grid = np.zeros((6, 10, 3), np.uint8)
    grid[0, 0] = 255
    grid[1] = np.array([255 * int(bit) for bit in f"{number:010b}"])[:, None]
    grid[2] = 255 - grid[1]
    grid[3] = PATCHES
    height, width = size
    pixels = grid[np.arange(height) * 6 // height][:, np.arange(width) * 10 // width]
    left = 3 * number % width
    pixels[height * 4 // 6 : height * 5 // 6, left : left + width // 10] = (255, 140, 0)
    return np.ascontiguousarray(pixels)


def read_card(pixels, grey=False):
    """The card's number. Fails if the card is turned, mirrored, blended with another or off colour."""
    height, width, _ = pixels.shape
    rows = [int((row + 0.5) * height / 6) for row in range(6)]
    columns = [int((column + 0.5) * width / 10) for column in range(10)]
    cells = np.array([[pixels[y - 2 : y + 2, x - 2 : x + 2].mean((0, 1)) for x in columns] for y in rows])
    white = cells.mean(-1) > 128
    corners = white[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()
    assert corners == [True, False, False, False], f"not upright: white corners {corners}"
    assert (white[1] != white[2]).all(), "damaged or blended"
    error = abs(cells[3] - ((PATCHES @ (0.299, 0.587, 0.114))[:, None] if grey else PATCHES)).max()
    assert error <= COLOUR_TOLERANCE, f"colours are off by {error:.0f}"
    return int("".join("01"[int(bit)] for bit in white[1]), 2)


def read_cards(clip, grey=False):
    return [read_card(frame.pixels(), grey) for frame in clip.frames]
