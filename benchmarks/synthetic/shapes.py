"""The sizes that a generated checkpoint comes in."""

from dataclasses import dataclass

PATCH = 16
TIME_SLOTS = 2
MERGE = 2
POSITIONS = 48 * 48
PROGRESS_BINS = 10
TEXT_THETA = 5_000_000
VISION_THETA = 10_000


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The dimensions of a Qwen3-VL backbone. Those with no prefix are the text decoder's."""

    vocab_size: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mrope_section: tuple[int, int, int]
    vision_hidden: int
    vision_intermediate: int
    vision_depth: int
    vision_heads: int
    deepstack: tuple[int, ...]


SHAPES: dict[str, Shape] = {
    # Robometer-4B.
    "full": Shape(
        vocab_size=151_674,
        hidden=2560,
        intermediate=9728,
        layers=36,
        heads=32,
        kv_heads=8,
        head_dim=128,
        mrope_section=(24, 20, 20),
        vision_hidden=1024,
        vision_intermediate=4096,
        vision_depth=24,
        vision_heads=16,
        deepstack=(5, 11, 17),
    ),
    # About 100M parameters, for benchmarks on a CPU.
    "small": Shape(
        vocab_size=4096,
        hidden=640,
        intermediate=2432,
        layers=12,
        heads=8,
        kv_heads=2,
        head_dim=128,
        mrope_section=(24, 20, 20),
        vision_hidden=320,
        vision_intermediate=1280,
        vision_depth=8,
        vision_heads=5,
        deepstack=(1, 3, 5),
    ),
    # A few megabytes, for tests.
    "tiny": Shape(
        vocab_size=1280,
        hidden=128,
        intermediate=320,
        layers=4,
        heads=8,
        kv_heads=2,
        head_dim=32,
        mrope_section=(6, 5, 5),
        vision_hidden=64,
        vision_intermediate=256,
        vision_depth=5,
        vision_heads=2,
        deepstack=(0, 2, 3),
    ),
    # No width or head count is a power of two, NF4 blocks straddle rows, and the MLPs end in a partial block.
    "odd": Shape(
        vocab_size=1291,
        hidden=120,
        intermediate=270,
        layers=5,
        heads=6,
        kv_heads=3,
        head_dim=24,
        mrope_section=(5, 4, 3),
        vision_hidden=60,
        vision_intermediate=150,
        vision_depth=5,
        vision_heads=3,
        deepstack=(0, 1, 3),
    ),
}
