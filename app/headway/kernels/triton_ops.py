"""Each op on Triton kernels. `TorchOps` says what they compute.

Every reduction runs inside one row, in an order fixed by the model's shape alone, so a row's bits do not
depend on its batch-mates. No op waits for the device or reads host memory, so all can be captured in a graph.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headway.checkpoint.bnb import Bnb4Bit
from headway.checkpoint.weights import Weight
from headway.kernels import attention, dequantize, matmul, rotary, rowwise
from headway.kernels.torch_ops import TorchOps


@contextmanager
def unsplit_cublas() -> Iterator[None]:
    """Keep cuBLAS from splitting a sum, as it does for few rows. NVIDIA promises nothing, so start-up tests it."""
    backend = torch.backends.cuda
    library = backend.preferred_blas_library()
    reduction = (
        backend.matmul.allow_bf16_reduced_precision_reduction,
        backend.matmul.allow_bf16_reduced_precision_reduction_split_k,
    )
    backend.preferred_blas_library("cublaslt")
    backend.matmul.allow_bf16_reduced_precision_reduction = (False, False)
    try:
        yield
    finally:
        backend.matmul.allow_bf16_reduced_precision_reduction = reduction
        backend.preferred_blas_library(library)


class TritonOps(TorchOps):
    query_tile = attention.QUERY_TILE

    def __init__(self, cublas: bool = True) -> None:
        """`cublas`: use it for bfloat16 matmuls, inside `unsplit_cublas`. Our own kernel is the sure way."""
        self.cublas, self.name = cublas, "triton+cublas" if cublas else "triton"

    def without_cublas(self) -> TorchOps | None:
        return TritonOps(cublas=False) if self.cublas else None

    def scratch(self, like: Tensor, rows: int, width: int) -> Tensor:
        return like.new_empty(rows, width)

    def dequantize(self, weight: Weight, out: Tensor) -> None:
        if isinstance(weight, Bnb4Bit):
            dequantize.launch(weight, out)
        else:
            super().dequantize(weight, out)

    def matmul(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.cublas and x.dtype == torch.bfloat16:
            return F.linear(x, weight, bias)
        return matmul.launch(x, weight, bias)

    def norm(self, x: Tensor, layer: nn.LayerNorm | nn.RMSNorm, update: Tensor | None = None) -> Tensor:
        return rowwise.norm(x, update, layer.weight, getattr(layer, "bias", None), layer.eps or 0.0)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        return rowwise.swiglu(gate_up)

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        angles: tuple[Tensor, Tensor],
        norms: tuple[nn.RMSNorm, nn.RMSNorm] | None = None,
        store: tuple[Tensor, Tensor, Tensor] | None = None,
    ) -> None:
        rotary.launch(q, k, v, angles, norms, store)

    def attention(self, q: Tensor, keys: Tensor, values: Tensor, tiles: Tensor, table: Tensor | None) -> Tensor:
        return attention.launch(q, keys, values, tiles, table)
