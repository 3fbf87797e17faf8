"""Put stored weights into a skeleton that was built on the meta device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from headway.checkpoint.differences import differences, report
from headway.checkpoint.shelf import Shelf
from headway.checkpoint.weights import FLOATS, Entries, Packed, Weight
from headway.errors import CheckpointError

Progress = Callable[[int, int], None]
"""Told the bytes done and the bytes in all."""


class Derived(nn.Module):
    """Holds buffers that a checkpoint may store, and that are computed where it does not."""

    def derive(self) -> dict[str, Tensor]:
        raise NotImplementedError


class HostEmbedding(nn.Module):
    """A table that stays in host memory, because a prompt reads few of its rows."""

    weight: Weight
    """It may be packed: read it with `rows_of`."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, width))


def derived(skeleton: nn.Module) -> dict[str, Tensor]:
    owners = {path: module for path, module in skeleton.named_modules() if isinstance(module, Derived)}
    return {f"{path}.{name}": tensor for path, module in owners.items() for name, tensor in module.derive().items()}


def linear_weights(skeleton: nn.Module) -> set[str]:
    return {f"{path}.weight" for path, module in skeleton.named_modules() if isinstance(module, nn.Linear)}


def mismatches(skeleton: nn.Module, entries: Entries) -> dict[str, list[str]]:
    """What keeps `entries` from being installed, by kind."""
    optional, linears = derived(skeleton).keys() - entries.keys(), linear_weights(skeleton)
    wanted = {name: tuple(x.shape) for name, x in skeleton.state_dict().items() if name not in optional}
    found = differences({name: entry.shape for name, entry in entries.items()}, wanted)
    found["of a type that cannot be served"] = [
        f"{name} is {entry.format}"
        for name, entry in entries.items()
        if name in wanted
        and not (name in linears or on_host(skeleton, name) if entry.packed else (entry.base or entry).format in FLOATS)
    ]
    return found


def verify(skeleton: nn.Module, entries: Entries) -> None:
    if text := report(mismatches(skeleton, entries)):
        raise CheckpointError(f"The checkpoint's tensors do not fit the model that its config describes.\n{text}")


def assign(skeleton: nn.Module, name: str, weight: Weight) -> None:
    path, _, leaf = name.rpartition(".")
    module = skeleton.get_submodule(path)
    delattr(module, leaf)
    if isinstance(weight, Packed):
        setattr(module, leaf, weight)
    else:
        module.register_buffer(leaf, weight)


def on_host(skeleton: nn.Module, name: str) -> bool:
    return isinstance(skeleton.get_submodule(name.rpartition(".")[0]), HostEmbedding)


def install(
    skeleton: nn.Module, entries: Entries, device: torch.device, progress: Progress, shelf: Shelf
) -> tuple[dict[str, Weight], dict[str, bytes]]:
    """Move each weight to the device as it is stored, one at a time. Returns them, and their digests."""
    verify(skeleton, entries)
    weights: dict[str, Weight] = {name: x.to(device) for name, x in derived(skeleton).items()}
    digests: dict[str, bytes] = {}
    done, total = 0, sum(entry.nbytes for entry in entries.values())

    def fetch(name: str) -> tuple[Weight, dict[str, bytes]]:
        return shelf.fetch(entries[name], torch.device("cpu") if on_host(skeleton, name) else device)

    with ThreadPoolExecutor(4) as pool:  # Hashing is slower than a warm disk.
        for name, (weight, own) in zip(entries, pool.map(fetch, entries), strict=True):
            weights[name] = weight
            digests |= {name + suffix: value for suffix, value in own.items()}
            progress(done := done + entries[name].nbytes, total)
    for name, weight in weights.items():
        assign(skeleton, name, weight)
    return weights, digests
