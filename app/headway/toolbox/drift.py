"""How far one set of numbers is from another."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Drift:
    """Of B from A. A figure that is undefined is NaN."""

    cosine: float
    mse: float
    relative_error: float
    """The length of B - A over the length of A."""
    scale: float
    """The multiple of A that is nearest to B. Cosine cannot see it."""


@dataclass(frozen=True)
class Sums:
    """They add up over pieces, tensors and layers."""

    count: int = 0
    aa: float = 0.0
    bb: float = 0.0
    ab: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, a: Tensor, b: Tensor) -> Self:
        a, b = a.reshape(-1), b.reshape(-1)
        gap = b - a
        sums = [x.dot(y).item() for x, y in ((a, a), (b, b), (a, b), (gap, gap))]
        overflowed = math.inf in sums and a.element_size() < 8
        return cls.of(a.double(), b.double()) if overflowed else cls(len(a), *sums)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def drift(self) -> Drift:
        if self.error == 0:
            return Drift(1.0, 0.0, 0.0, 1.0)
        lengths = math.sqrt(self.aa * self.bb)
        cosine = min(self.ab / lengths, 1.0) if lengths else math.nan
        if not self.aa:
            return Drift(cosine, self.error / self.count, math.inf, math.nan)
        return Drift(cosine, self.error / self.count, math.sqrt(self.error / self.aa), self.ab / self.aa)
