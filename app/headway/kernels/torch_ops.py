"""Each op in plain torch. This is what runs on a CPU, and what the Triton kernels are tested against.

Activations are [rows, width] with sequences packed end to end. No op lets one row's value depend on
another sequence's rows.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headway.checkpoint.lora import Adapted
from headway.checkpoint.weights import Weight, decode_into

# oneDNN uses the widest vectors on every x86 processor, where the default BLAS does so only on Intel's. Its sums
# also depend less on the number of rows.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _joined(weights: Sequence[Weight]) -> Tensor | None:
    """The weights as one matrix, if they lie end to end in one storage."""
    tensors = [weight for weight in weights if isinstance(weight, Tensor)]
    if len(tensors) < len(weights):
        return None
    for a, b in pairwise(tensors):
        together = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        if not together or a.storage_offset() + a.numel() != b.storage_offset():
            return None
    width = tensors[0].shape[1:].numel()
    return tensors[0].as_strided((sum(map(len, tensors)), width), (width, 1))


def join(*layers: nn.Linear) -> None:
    """Lay plain weights end to end, so that `linear` can multiply by them together without a copy."""
    weights: list[Tensor] = [layer.weight for layer in layers]
    if all(isinstance(x, Tensor) and x.dtype == weights[0].dtype for x in weights) and _joined(weights) is None:
        for weight, part in zip(weights, torch.cat(weights).split([len(x) for x in weights]), strict=True):
            weight.data = part


class TorchOps:
    name = "torch"
    query_tile = 512
    """The most query rows in one row of `attention`'s tiles."""

    def __init__(self) -> None:
        self._buffer = torch.empty(0, dtype=torch.uint8)

    def without_cublas(self) -> "TorchOps | None":
        """Ops that fix the order of every sum themselves, if these leave some to cuBLAS."""
        return None

    def scratch(self, like: Tensor, rows: int, width: int) -> Tensor:
        """Room for one expanded weight, until the next call. Fresh memory would fault in on each use."""
        nbytes = rows * width * like.element_size()
        if len(self._buffer) < nbytes:
            self._buffer = torch.empty(nbytes, dtype=torch.uint8)
        return self._buffer[:nbytes].view(like.dtype).view(rows, width)

    def dequantize(self, weight: Weight, out: Tensor) -> None:
        decode_into(weight, out)

    def expand(self, weight: Weight, out: Tensor) -> None:
        """Write any weight's values into `out`."""
        if isinstance(weight, Adapted):
            self.expand(weight.base, out)
            weight.update(out)
        else:
            self.dequantize(weight, out.view(weight.shape))

    def matmul(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if _ONEDNN and x.dtype == torch.float32:
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # The public way copies twice.
        return F.linear(x, weight, bias)

    def linear(self, x: Tensor, *layers: nn.Linear | nn.Conv2d | nn.Conv3d) -> Tensor:
        """The layers' outputs side by side, in `x`'s type. A convolution takes flattened patches."""
        weights: list[Weight] = [layer.weight for layer in layers]
        matrix = _joined(weights)
        if matrix is None or matrix.dtype != x.dtype:
            rows = [weight.shape[0] for weight in weights]
            matrix = self.scratch(x, sum(rows), x.shape[1])
            for weight, part in zip(weights, matrix.split(rows), strict=True):
                self.expand(weight, part)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        bias = None if not biases else biases[0] if len(biases) == 1 else torch.cat(biases)
        return self.matmul(x, matrix, None if bias is None else bias.to(x.dtype))

    def norm(self, x: Tensor, layer: nn.LayerNorm | nn.RMSNorm, update: Tensor | None = None) -> Tensor:
        """Add `update` to `x` in place, and return the normalised sum."""
        if update is not None:
            x += update
        weight = None if layer.weight is None else layer.weight.float()
        if isinstance(layer, nn.RMSNorm):
            return F.rms_norm(x.float(), x.shape[-1:], weight, layer.eps).to(x.dtype)
        return F.layer_norm(x.float(), x.shape[-1:], weight, layer.bias.float(), layer.eps).to(x.dtype)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.float().chunk(2, 1)
        return F.silu(gate).mul_(up).to(gate_up.dtype)

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        angles: tuple[Tensor, Tensor],
        norms: tuple[nn.RMSNorm, nn.RMSNorm] | None = None,
        store: tuple[Tensor, Tensor, Tensor] | None = None,
    ) -> None:
        """Normalise and rotate the heads of `q` and `k`, which like `v` are [rows, heads, size].

        `angles` is the cosine and sine, [rows, size / 2] in float32. `q` changes in place. So does `k`, unless
        `store` is (keys, values, slots): then each row of `k` and `v` goes to its slot.
        """
        cos, sin = (x[:, None] for x in angles)

        def rotated(x: Tensor, norm: nn.RMSNorm | None) -> Tensor:
            low, high = (x.float() if norm is None else self.norm(x.float(), norm)).chunk(2, 2)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], 2).to(x.dtype)

        q_norm, k_norm = norms or (None, None)
        q.copy_(rotated(q, q_norm))
        if store is None:
            k.copy_(rotated(k, k_norm))
        else:
            keys, values, slots = store
            keys[slots], values[slots] = rotated(k, k_norm), v

    def attention(self, q: Tensor, keys: Tensor, values: Tensor, tiles: Tensor, table: Tensor | None) -> Tensor:
        """Attend from `q`, [rows, heads, size], to `keys` and `values`, [slots, key heads, size].

        A row of `tiles` is (first query row, query rows, start, count). With a `table` of slots the attention
        is causal, and the tile's last row sees the slots `table[start : start + count]`, so sequences can
        share a prefix. Without one, every row sees slots `start` to `start + count`. A tile of zeros does
        nothing, which lets one CUDA graph serve any mix of sequences.
        """
        out = q.new_empty(q.shape)
        for first, rows, start, count in tiles.tolist():
            if not rows:
                continue
            seen = slice(start, start + count) if table is None else table[start : start + count]
            mask = None if table is None else torch.ones(rows, count, dtype=torch.bool).tril_(count - rows)
            query, key, value = (x.transpose(0, 1)[None] for x in (q[first : first + rows], keys[seen], values[seen]))
            result = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
            out[first : first + rows] = result[0].transpose(0, 1)
        return out.flatten(1)
