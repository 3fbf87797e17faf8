"""Walks the GPU path on the meta device, so that it needs no GPU and no weights.

Every kernel is compiled with the arguments that the forward gives it, every torch op is checked to be one that a
CUDA graph can hold, and the tensors alive at once are added up. It runs as a script, because a process can either
compile Triton or interpret it.
"""

import json
import re
import subprocess
import sys
import tempfile
import weakref
from functools import cache
from pathlib import Path

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from headway.checkpoint.bnb import Bnb4Bit, QuantState
from headway.checkpoint.install import assign, linear_weights
from headway.checkpoint.source import Source
from headway.config.models import ModelSpec
from headway.engine import memory
from headway.engine.runner import Runner
from headway.kernels.triton_ops import TritonOps
from headway.models.families import FAMILIES
from headway.models.loading import Model
from tests.support.devices import NoCuda

META = torch.device("meta")


class Driver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton keeps compiled kernels by device.

    def get_current_stream(self, device):
        return 0


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.alive, self.peak, self.capturing = {}, 0, False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if self.capturing:
            assert all(x.is_meta or x.ndim == 0 for x in inputs), f"{op} reads host memory"
        known = {id(x.untyped_storage()) for x in inputs}
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.is_meta and (key := id(storage := x.untyped_storage())) not in known:
                self.alive[key] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, key, None)
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


class Capturing(NoCuda):
    def __init__(self, watch):
        super().__init__(META)
        self.watch = watch

    def capture(self, work):
        self.watch.capturing = True
        work()
        self.watch.capturing = False


def hollow(family, folder, min_weights, dtype):
    """The model as loading would leave it, with no values."""
    with META:
        family = FAMILIES[family](Source(folder), ModelSpec(family=family, source=folder))
        linears, weights = linear_weights(family.skeleton), {}
        for name, x in family.skeleton.state_dict().items():
            weights[name] = x.to(torch.float32 if "inv_freq" in name else torch.bfloat16)
            if name in linears and x.numel() >= min_weights:
                state = QuantState(
                    quant_type="nf4", blocksize=64, dtype="bfloat16", shape=x.shape, nested_blocksize=256
                )
                parts = state.parts() | {"": ("U8", x.numel() // 2)}
                types = {"U8": torch.uint8, "F32": torch.float32}
                weights[name] = Bnb4Bit(state, {key: torch.empty(n, dtype=types[t]) for key, (t, n) in parts.items()})
            assign(family.skeleton, name, weights[name])
    family.backbone.prepare()
    return Model(family, weights, META, dtype, "", "", "nf4")


@cache
def resources(compiled):
    """Bytes of shared memory for a program; registers, and bytes spilled from them, for a thread."""
    with tempfile.NamedTemporaryFile() as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {"shared": compiled.metadata.shared, "registers": registers, "spilled": spilled}


def main(family, folder, min_weights, dtype, capabilities, budgets):
    kernels, launch = {}, triton.JITFunction.run

    def compile_only(self, *args, **kwargs):
        if capability:
            compiled = launch(self, *args, **kwargs | {"warmup": True})
            most = kernels.setdefault(str(capability), {}).setdefault(compiled.name, {})
            most |= {name: max(used, most.get(name, 0)) for name, used in resources(compiled).items()}

    triton.JITFunction.run = compile_only
    model, plans = hollow(family, Path(folder), min_weights, getattr(torch, dtype)), []
    for capability in capabilities:
        triton.runtime.driver.set_active(Driver(capability))
        rung = model.family.backbone.footprint.quantum
        Runner(model, TritonOps(cublas=False), memory.Capacity((rung,), rung, rung), NoCuda(META))
    capability = None
    for setting in budgets:
        total = setting or model.device_bytes + memory.SPARE
        (capacity,) = memory.divide([model], total, 4096)
        ends = memory.Capacity((capacity.ladder[0], capacity.step_tokens), capacity.slots, capacity.feature_slots)
        with Watch() as watch:
            Runner(model, TritonOps(), ends, Capturing(watch))
        peak = model.device_bytes + watch.peak + memory.CUBLAS_WORKSPACE
        plans.append({"budget": total, "peak": peak, "slots": capacity.slots, "step": capacity.step_tokens})
    print(json.dumps({"weights": model.device_bytes, "kernels": kernels, "plans": plans}))


if __name__ == "__main__":
    with torch.no_grad():
        main(**json.loads(sys.argv[1]))
