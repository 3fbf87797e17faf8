"""Which tensors two checkpoints share, bit for bit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from headway.checkpoint.stored import Stored
from headway.checkpoint.weights import Entries, Entry

BUFFER = 120 * 1024
"""Both files' pieces stay in the processor's cache, and under the size for which malloc asks the kernel for pages."""


@dataclass
class Difference:
    """Names by kind. Some come with a note, such as the two shapes."""

    missing: list[str]
    extra: list[str]
    reshaped: dict[str, str]
    changed: dict[str, str] = field(default_factory=dict)
    equal: dict[str, str] = field(default_factory=dict)
    """The same values, stored in another way."""
    identical: list[str] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        return bool(self.missing or self.extra or self.reshaped or self.changed)


def by_shape(a: Entries, b: Entries) -> tuple[Difference, list[str]]:
    """How `b` differs from `a` in its headers, and the names that both have in one shape."""
    both = [name for name in a if name in b]
    reshaped = {
        name: f"{list(a[name].shape)} to {list(b[name].shape)}" for name in both if a[name].shape != b[name].shape
    }
    found = Difference([name for name in a if name not in b], [name for name in b if name not in a], reshaped)
    return found, [name for name in both if name not in reshaped]


def _same_bytes(a: Stored, b: Stored) -> bool:
    if a.nbytes != b.nbytes:
        return False
    if a == b:  # As when two revisions in the hub's cache share a shard.
        return True
    with a.open() as first, b.open() as second:
        sizes = (min(BUFFER, left) for left in range(a.nbytes, 0, -BUFFER))
        return all(first.read(size) == second.read(size) for size in sizes)


def _alike(a: Entry, b: Entry) -> bool:
    """Whether their bytes mean the same."""
    return (a.format, a.variant, a.parts.keys()) == (b.format, b.variant, b.parts.keys()) and not (a.base or b.base)


def identical(a: Entry, b: Entry) -> bool:
    return _alike(a, b) and all(_same_bytes(part, b.parts[suffix]) for suffix, part in a.parts.items())


def difference(a: Entries, b: Entries) -> Difference:
    """Only tensors that are stored in different ways are decoded, and only up to their first unequal value."""
    found, names = by_shape(a, b)
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda name: identical(a[name], b[name]), names))
    for name, same in zip(names, verdicts, strict=True):
        if same:
            found.identical.append(name)
        elif _alike(a[name], b[name]):
            found.changed[name] = ""
        else:
            from headway.toolbox.values import equal_values

            note = f"{a[name].format} to {b[name].format}" if a[name].format != b[name].format else ""
            (found.equal if equal_values(a[name], b[name]) else found.changed)[name] = note
    return found
