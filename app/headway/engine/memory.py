"""How one memory setting is divided between weights, a step's work, and the caches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from headway.checkpoint.install import linear_weights
from headway.checkpoint.lora import Adapted
from headway.checkpoint.weights import DEVICE_CHUNK, Rowwise
from headway.config.conventions import SPARE
from headway.errors import ConfigError
from headway.models.backbone import Footprint
from headway.models.loading import Model, device_bytes

CUBLAS_WORKSPACE = 40 * 10**6
DECODING_BYTES = 16
"""For each value in a chunk that torch ops decode: a bound on the temporaries."""
FRAGMENTATION = 1.3
"""The graphs' pool keeps whole blocks, so it holds more than the tensors alive at once. This is an estimate."""
WORK_SHARE = 0.28
"""Of the spare memory, the most that a step's activations take."""
FEATURES_PER_SLOT = 3
"""Features are a seventh the size of keys and values, and `prefix` mode comes back to them."""


@dataclass(frozen=True)
class Capacity:
    ladder: tuple[int, ...]
    """The step sizes that have a CUDA graph."""
    slots: int
    feature_slots: int

    @property
    def step_tokens(self) -> int:
        return self.ladder[-1]

    @property
    def table(self) -> int:
        """The most slots that the prompts in one step look back over, counting shared ones each time."""
        return self.slots + 8 * self.step_tokens


def ladder(quantum: int, most: int) -> tuple[int, ...]:
    """Multiples of `quantum`, spaced so that past sixteen of them padding adds an eighth at most."""
    rungs, count = [], 1
    while count * quantum < most // quantum * quantum:
        rungs.append(count * quantum)
        count += 1 << max(0, count.bit_length() - 4)
    return (*rungs, max(1, most // quantum) * quantum)


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.3g} GB"


def budget(setting: int | None, device: torch.device, weights: int) -> int:
    """All that Headway may allocate on a device that already holds `weights`."""
    if device.type == "cpu":
        return setting or weights + 2 * SPARE  # float32 takes twice the room for as many tokens.
    free, total = torch.cuda.mem_get_info(device)
    # A tenth of what is free is left for the driver, which keeps the graphs' own state.
    return min(setting or weights + max(SPARE, total // 8), weights + int(0.9 * free))


def _expansion(model: Model) -> int:
    """Room to expand the largest pair of matrices that are multiplied together, and to decode them."""
    weights, dtype = [model.weights[name] for name in linear_weights(model.family.skeleton)], model.dtype
    matrices = [x for x in weights if not (isinstance(x, Tensor) and x.dtype == dtype)]
    by_ops = [x.numel() for x in matrices if isinstance(x.base if isinstance(x, Adapted) else x, Rowwise)]
    decoding = DECODING_BYTES * min(DEVICE_CHUNK, max(by_ops, default=0))
    return 2 * max((x.numel() for x in matrices), default=0) * dtype.itemsize + decoding


def _slot_bytes(footprint: Footprint, dtype: torch.dtype) -> int:
    """Without a decoder, a cached result is its readout, and features are needed for one step only."""
    states = 2 * math.prod(footprint.states)
    return (states + FEATURES_PER_SLOT * math.prod(footprint.features)) * dtype.itemsize if states else 0


def divide(models: Sequence[Model], total: int, step_tokens: int) -> list[Capacity]:
    """Steps run one at a time and share their working memory. The rest gives each model equally many slots."""
    weights = device_bytes(models)
    fixed = weights + max(map(_expansion, models))
    gpu = models[0].device.type != "cpu"
    fixed += CUBLAS_WORKSPACE * gpu
    shapes = [(model.family.backbone.footprint, model.dtype) for model in models]
    token_work = int(max(shape.work * dtype.itemsize for shape, dtype in shapes) * (FRAGMENTATION if gpu else 1))
    slot_bytes = max(1, sum(_slot_bytes(footprint, dtype) for footprint, dtype in shapes))
    least = max(512, *(footprint.quantum for footprint, _ in shapes))
    if total < (needed := fixed + least * (token_work + slot_bytes)):
        raise ConfigError(
            f"{gigabytes(total)} of memory is too little: the weights take {gigabytes(weights)}, and the smallest "
            f"pass needs {gigabytes(needed)} in all. Raise --memory, free the device, or serve fewer models."
        )
    spare = total - fixed
    step = min(step_tokens, max(least, int(WORK_SHARE * spare / token_work)), spare // (token_work + slot_bytes))
    slots = (spare - step * token_work) // slot_bytes
    capacities = []
    for footprint, _ in shapes:
        own = min(slots, footprint.max_slots)
        rungs = ladder(footprint.quantum, min(step, own))
        capacities.append(Capacity(rungs, own, FEATURES_PER_SLOT * own if footprint.states[0] else rungs[-1]))
    return capacities
