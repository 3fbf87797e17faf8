import random

import pytest

from headway.media.sampling import context_indices, fps_indices, thin


def test_the_authors_rule():
    assert fps_indices(32, 10, 3) == [0, 3, 6, 10, 13, 17, 20, 24, 27, 31]
    assert fps_indices(31, 31, 23)[11] == 14  # 11 * 30 // 22 is 15
    assert len(fps_indices(25, 30, 3)) == 2 and len(fps_indices(35, 30, 3)) == 4  # ties go to even


@pytest.mark.parametrize("fps", [0, 30, 31, 1e308])
def test_every_frame_once(fps):
    assert fps_indices(5, 30, fps) == [0, 1, 2, 3, 4]


def test_the_ends_survive_any_rate():
    assert (fps_indices(1, 30, 3), fps_indices(2, 30, 3), fps_indices(900, 30, 1e-9)) == ([0], [0, 1], [0, 899])


def test_thinning_is_even_and_keeps_the_ends():
    rng = random.Random(0)
    for _ in range(500):
        total, cap = rng.randint(2, 400), rng.randint(2, 40)
        kept = thin(range(100, 100 + total), cap)
        assert (len(set(kept)), kept[0], kept[-1]) == (min(total, cap), 100, 99 + total)
        assert all(-1e-9 < 100 + place * (total - 1) / (len(kept) - 1) - each <= 1 for place, each in enumerate(kept))
    assert thin(range(1000), None) == list(range(1000))


@pytest.mark.parametrize(
    ("step", "context", "down", "nearest"),
    [
        (0, 4, [0, 0, 0, 0], [0, 0, 0, 0]),
        (1, 4, [0, 0, 0, 1], [0, 0, 1, 1]),
        (8, 4, [0, 2, 5, 8], [0, 3, 5, 8]),
        (5, 3, [0, 2, 5], [0, 2, 5]),
        (7, 3, [0, 3, 7], [0, 4, 7]),
        (99, 2, [0, 99], [0, 99]),
    ],
)
def test_context(step, context, down, nearest):
    assert context_indices(step, context, "down") == down
    assert context_indices(step, context, "nearest") == nearest
