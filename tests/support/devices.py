"""Runs the GPU path on a GPU where there is one, and otherwise in Triton's interpreter."""

import os

import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if INTERPRETED else "cuda:0")
# The interpreter works in numpy, which cannot compute in bfloat16.
HALF = torch.float16 if INTERPRETED else torch.bfloat16

if INTERPRETED:
    import triton.language as tl
    from triton.runtime import interpreter

    convert = interpreter._convert_float

    def round_as_a_gpu_does(values, source, target, mode):
        """The interpreter converts to bfloat16 by truncating."""
        if target != tl.bfloat16:
            return convert(values, source, target, mode)
        return torch.from_numpy(values).bfloat16().view(torch.uint16).numpy()

    interpreter._convert_float = round_as_a_gpu_does


class NoCuda:
    """Stands in for `engine.cuda.Cuda`. A replay runs the work again, on the buffers that a graph would hold."""

    def __init__(self, device):
        self.device = device

    def warm(self, work):
        return work()

    def capture(self, work):
        return work

    def upload(self, batch):
        return batch

    def download(self, tensor):
        return tensor.clone(), None

    def renew(self):
        pass

    def check(self):
        pass
