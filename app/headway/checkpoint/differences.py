"""How two sets of tensor names and shapes differ, in a few lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

Shapes = Mapping[str, tuple[int, ...]]


def _ranges(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def fold_layers(names: Iterable[str]) -> list[str]:
    """Fold names that differ only in their layer: `layers.{0-3,7}.mlp.up_proj.weight`."""
    layers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    folded = []
    for name in names:
        if match := re.fullmatch(r"(.*?\.)(\d+)(\..*)", name):
            layers[match[1], match[3]].append(int(match[2]))
        else:
            folded.append(name)
    for (before, after), numbers in layers.items():
        folded.append(f"{before}{numbers[0] if len(numbers) == 1 else '{' + _ranges(numbers) + '}'}{after}")
    return sorted(folded)


def report(groups: Mapping[str, list[str]], most: int = 8) -> str:
    """Each kind of difference with its count and its first few folded names. Empty if there is none."""
    lines = []
    for kind, names in groups.items():
        if folded := fold_layers(names):
            lines += [f"{kind} ({len(names)}):", *(f"  {name}" for name in folded[:most])]
            if len(folded) > most:
                lines.append(f"  and {len(folded) - most} more")
    return "\n".join(lines)


def differences(stored: Shapes, wanted: Shapes) -> dict[str, list[str]]:
    return {
        "missing": [name for name in wanted if name not in stored],
        "unexpected": [name for name in stored if name not in wanted],
        "misshapen": [
            f"{name} is {list(stored[name])}, not {list(shape)}"
            for name, shape in wanted.items()
            if stored.get(name, shape) != shape
        ],
    }
