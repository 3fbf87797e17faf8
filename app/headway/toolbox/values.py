"""A weight's values in pieces, so that no decoded copy of a large one is ever whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from headway.checkpoint.weights import CHUNK, Entry, Packed, rows_of
from headway.errors import CheckpointError

MOST_VALUES = 10_000_000
PIECE = CHUNK // 2
"""`compare` holds several at once. Larger ones make malloc give pages back and fault them in again for each."""


def pieces(entry: Entry) -> Iterator[Tensor]:
    """Flat runs of float32. Weights of one shape are cut at the same places."""
    weight = entry.load(mapped=True)
    if not math.prod(entry.shape):
        return
    step = max(1, PIECE // math.prod(entry.shape[1:]))
    for run in weight.runs(step) if isinstance(weight, Packed) else torch.atleast_1d(weight).split(step):
        yield run.reshape(-1).float()


def equal_values(a: Entry, b: Entry) -> bool:
    if len(a.shape) > 1 and a.shape[0]:  # One row settles it for nearly all that differ.
        first, second = (rows_of(entry.load(mapped=True), torch.tensor([0])).float() for entry in (a, b))
        if not torch.equal(first, second):
            return False
    return all(torch.equal(x, y) for x, y in zip(pieces(a), pieces(b), strict=True))


@dataclass(frozen=True)
class Statistics:
    """Of the finite values."""

    min: float | None
    max: float | None
    mean: float | None
    rms: float | None
    not_finite: int


def statistics(entry: Entry) -> Statistics:
    low, high, total, squares, count = math.inf, -math.inf, 0.0, 0.0, 0
    for piece in pieces(entry):
        values = piece.double()
        if not values.sum().isfinite():
            values = values[values.isfinite()]
        if len(values):
            low, high = min(low, values.min().item()), max(high, values.max().item())
            total, squares, count = (
                total + values.sum().item(),
                squares + values.dot(values).item(),
                count + len(values),
            )
    others = math.prod(entry.shape) - count
    if not count:
        return Statistics(None, None, None, None, others)
    return Statistics(low, high, total / count, math.sqrt(squares / count), others)


def read_rows(name: str, entry: Entry, spans: Sequence[range]) -> dict[int, list[float]]:
    """Only the pages of the file that hold them are read."""
    if (last := max(span[-1] for span in spans)) >= (count := entry.shape[0] if entry.shape else 0):
        raise CheckpointError(f"{name} has {count:,} rows, so there is no row {last:,}.")
    if (asked := sum(map(len, spans)) * math.prod(entry.shape[1:])) > MOST_VALUES:
        raise CheckpointError(f"Those rows hold {asked:,} values, past the limit of {MOST_VALUES:,}. Ask for fewer.")
    ids = [row for span in spans for row in span]
    values = rows_of(entry.load(mapped=True), torch.tensor(ids))
    return dict(zip(ids, values.reshape(len(ids), -1).double().tolist(), strict=True))
