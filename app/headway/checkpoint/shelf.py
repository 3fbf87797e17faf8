"""The weights that are on a device, so that models which read the same files hold them once."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from headway.checkpoint.weights import Entry, Weight, digest, tensors_of


class Shelf:
    """It holds a weight only for as long as a model does."""

    def __init__(self) -> None:
        self._weights: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()
        self._digests: dict[Hashable, bytes] = {}
        self.expanded: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()
        """By an entry's identity and the type computed in."""

    def absent_bytes(self, entry: Entry, device: torch.device) -> int:
        """What `fetch` would add to the device."""
        if entry.base:
            return entry.nbytes - entry.base.nbytes + self.absent_bytes(entry.base, device)
        return 0 if (entry.identity, device) in self._weights else entry.nbytes

    def fetch(self, entry: Entry, device: torch.device) -> tuple[Weight, dict[str, bytes]]:
        """The weight, and its digest under "". An adapter has its own digest, under "+lora"."""
        if entry.base:
            base, digests = self.fetch(entry.base, device)
            update = {suffix: part.read() for suffix, part in entry.parts.items()}
            weight = entry.build({"": base} | {suffix: tensor.to(device) for suffix, tensor in update.items()})
            return weight, digests | {"+lora": digest(update) + entry.variant.encode()}
        key = (entry.identity, device)
        if (held := self._weights.get(key)) is None:
            stored = entry.load()
            self._digests[key] = digest(tensors_of(stored))
            held = self._weights.setdefault(key, stored.to(device))
        return held, {"": self._digests[key]}
