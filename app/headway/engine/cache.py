"""Which slots of a pool hold what. The least recently used entry that nobody holds goes first."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headway.models.backbone import Slots
from headway.models.prompt import Floats


@dataclass(eq=False, slots=True)
class Entry:
    key: bytes
    slots: Slots
    holders: int = 0
    launched: bool = False
    """Whether a step that fills the slots has been planned. Steps run in order, so later ones can rely on it."""
    readout: Floats | None = None


class SlotCache:
    def __init__(self, capacity: int) -> None:
        """Hands out slots 1 to `capacity`, the lowest first, so that a CPU touches only the pages that it needs."""
        self.capacity = capacity
        self._free, self._free_count = np.arange(capacity, 0, -1, dtype=np.int32), capacity
        self._entries: dict[bytes, Entry] = {}
        self._idle: OrderedDict[bytes, Entry] = OrderedDict()
        self._held = 0

    def has(self, key: bytes) -> bool:
        return key in self._entries

    def hold(self, keys: Sequence[bytes], sizes: Sequence[int]) -> list[Entry] | None:
        """The entry for each key, found or new, safe from eviction. None if they do not all fit now."""
        wanted = sum(size for key, size in zip(keys, sizes, strict=True) if key in self._idle or not self.has(key))
        if self._held + wanted > self.capacity:
            return None
        self._held += wanted
        for key in keys:
            self._idle.pop(key, None)
        for key, size in zip(keys, sizes, strict=True):
            if not self.has(key):
                self._entries[key] = Entry(key, self._take(size))
            self._entries[key].holders += 1
        return [self._entries[key] for key in keys]

    def release(self, entries: Sequence[Entry]) -> None:
        """The first entry becomes the most recently used: a prefix is worth more than what follows it."""
        for entry in reversed(entries):
            entry.holders -= 1
            if not entry.holders:
                self._held -= len(entry.slots)
                if entry.launched:
                    self._idle[entry.key] = entry
                else:
                    self._drop(entry)

    def _take(self, count: int) -> Slots:
        while self._free_count < count:
            self._drop(self._idle.popitem(last=False)[1])
        self._free_count -= count
        return self._free[self._free_count : self._free_count + count][::-1].copy()

    def _drop(self, entry: Entry) -> None:
        del self._entries[entry.key]
        self._free[self._free_count : self._free_count + len(entry.slots)] = entry.slots[::-1]
        self._free_count += len(entry.slots)
