"""Frames to score."""

import numpy as np


def noise(count, height=64, width=96, seed=0):
    """Seeded frames with coarse structure, so that they differ after any resize."""
    cells = np.random.default_rng(seed).integers(0, 256, (count, -(-height // 8), -(-width // 8), 3), np.uint8)
    return np.ascontiguousarray(cells.repeat(8, 1).repeat(8, 2)[:, :height, :width])
