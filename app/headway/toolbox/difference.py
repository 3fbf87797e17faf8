"""Which tensors two checkpoints share, bit for bit."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from operator import eq

from headway.checkpoint.stored import File, Stored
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


def _same_bytes(a: Stored, b: Stored, opened: Mapping[File, int]) -> bool:
    def pieces(part: Stored) -> Iterator[bytes]:
        file, end = opened[part.file], part.offset + part.nbytes
        return (os.pread(file, min(BUFFER, end - at), at) for at in range(part.offset, end, BUFFER))

    # Two revisions in the hub's cache share the shards that did not change.
    return a == b or (a.nbytes == b.nbytes and all(map(eq, pieces(a), pieces(b))))


def _alike(a: Entry, b: Entry) -> bool:
    """Whether their bytes mean the same."""
    return (a.format, a.variant, a.parts.keys()) == (b.format, b.variant, b.parts.keys()) and not (a.base or b.base)


def _identical(pairs: list[tuple[Entry, Entry]]) -> list[bool]:
    def same(a: Entry, b: Entry) -> bool:
        return _alike(a, b) and all(_same_bytes(part, b.parts[suffix], opened) for suffix, part in a.parts.items())

    files = {part.file for pair in pairs for entry in pair for part in entry.parts.values()}
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        opened = {file: stack.enter_context(file.open()).fileno() for file in files}
        return list(pool.map(lambda pair: same(*pair), pairs))


def difference(a: Entries, b: Entries) -> Difference:
    """Only tensors that are stored in different ways are decoded, and only up to their first unequal value."""
    found, names = by_shape(a, b)
    for name, same in zip(names, _identical([(a[name], b[name]) for name in names]), strict=True):
        if same:
            found.identical.append(name)
        elif _alike(a[name], b[name]):
            found.changed[name] = ""
        else:
            from headway.toolbox.values import equal_values

            note = f"{a[name].format} to {b[name].format}" if a[name].format != b[name].format else ""
            (found.equal if equal_values(a[name], b[name]) else found.changed)[name] = note
    return found
