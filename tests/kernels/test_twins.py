"""Each Triton kernel against its torch twin, at sizes that are and are not powers of two."""

import pytest
import torch
from torch import nn

pytest.importorskip("triton")

from headway.checkpoint.bnb import Bnb4Bit, QuantState, bitsandbytes
from headway.kernels.torch_ops import TorchOps
from headway.kernels.triton_ops import TritonOps
from headway.models.backbone import attention_tiles
from tests.support.devices import DEVICE, HALF, INTERPRETED

twin, triton = TorchOps(), TritonOps(cublas=False)
dtypes = pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def there(*tensors):
    return [None if x is None else x.to(DEVICE, copy=True) for x in tensors]


def close(found, wanted):
    tolerance = 1e-5 if wanted.dtype == torch.float32 else 2 * torch.finfo(wanted.dtype).eps
    torch.testing.assert_close(found.cpu(), wanted, rtol=tolerance, atol=tolerance)


def randomised(layer):
    for parameter in layer.parameters():
        parameter.normal_(1, 0.3)
    return layer


@pytest.mark.parametrize("shape", [(128, 320), (50, 72), (7, 28)], ids=str)
@pytest.mark.parametrize(("kind", "nested", "block"), [("nf4", True, 64), ("nf4", False, 128), ("fp4", True, 64)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dequantize_has_the_bits_of_bitsandbytes(shape, kind, nested, block, dtype):
    functional = bitsandbytes().functional
    codes, state = functional.quantize_4bit(
        torch.randn(shape, dtype=dtype), blocksize=block, quant_type=kind, compress_statistics=nested
    )
    stored = {"": codes} | {f".{key}": x for key, x in state.as_dict(packed=True).items()}
    text = stored[f".quant_state.bitsandbytes__{kind}"].numpy().tobytes()
    weight, wanted = Bnb4Bit(QuantState.parse(text), stored), functional.dequantize_4bit(codes, state)
    for ops, device in [(twin, "cpu"), (triton, DEVICE)]:
        room = torch.full((wanted.numel() + 64,), 7.0, device=device)
        ops.expand(weight.to(device), room[:-64].view(shape))
        assert torch.equal(room[:-64].cpu().view(shape), wanted.float())
        assert (room[-64:] == 7).all()


@pytest.mark.parametrize(("rows", "outputs", "width"), [(1, 1, 64), (70, 150, 128), (33, 10, 588)])
@pytest.mark.parametrize("biased", [False, True])
@dtypes
def test_matmul(rows, outputs, width, biased, dtype):
    x, weight = torch.randn(rows, width, dtype=dtype), torch.randn(outputs, width, dtype=dtype) / width**0.5
    bias = torch.randn(outputs, dtype=dtype) if biased else None
    wanted = twin.matmul(x.float(), weight.float(), bias.float() if biased else None).to(dtype)
    close(triton.matmul(*there(x, weight, bias)), wanted)


@pytest.mark.parametrize("width", [64, 120, 2560])
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm, lambda *a: nn.RMSNorm(*a, elementwise_affine=False)])
@pytest.mark.parametrize("added", [False, True])
@dtypes
def test_norm(width, kind, added, dtype):
    layer, (x, update) = randomised(kind(width, 1e-6)), 3 + torch.randn(2, 5, width, dtype=dtype)
    update = update if added else None
    residual, moved = there(x, update)
    wanted = twin.norm(x, layer, update)
    close(triton.norm(residual, layer.to(DEVICE), moved), wanted)
    assert torch.equal(residual.cpu(), x)


@pytest.mark.parametrize("width", [64, 270, 4100])
@dtypes
def test_swiglu(width, dtype):
    x = 2 * torch.randn(3, 2 * width, dtype=dtype)
    close(triton.swiglu(*there(x)), twin.swiglu(x))


heads = pytest.mark.parametrize(("heads", "key_heads", "size"), [(4, 2, 32), (6, 3, 24), (5, 1, 10), (3, 3, 72)])


@heads
@pytest.mark.parametrize("cached", [False, True])
@dtypes
def test_rotate(heads, key_heads, size, cached, dtype):
    packed, angles = torch.randn(6, heads + 2 * key_heads, size, dtype=dtype), torch.randn(6, size // 2)
    norms, pool = [randomised(nn.RMSNorm(size, 1e-6)) for _ in "qk"], torch.randn(2, 9, key_heads, size, dtype=dtype)
    results = []
    for ops, device in [(twin, "cpu"), (triton, DEVICE)]:
        rows, state, turn = (x.to(device, copy=True) for x in (packed, pool, angles))
        slots = torch.tensor([8, 1, 5, 2, 7, 3], dtype=torch.int32, device=device)
        extra = ([norm.to(device) for norm in norms], (*state, slots)) if cached else ()
        ops.rotate(*rows.split([heads, key_heads, key_heads], 1), (turn.cos(), turn.sin()), *extra)
        results.append(torch.cat([rows.flatten(), state.flatten()]))
    close(results[1], results[0])


@heads
@pytest.mark.parametrize("causal", [False, True])
@dtypes
def test_attention(heads, key_heads, size, causal, dtype):
    sequences = [(70, 135), (1, 1), (9, 64)] if causal else [(70, 70), (4, 4), (6, 6)]
    q, (keys, values) = torch.randn(80, heads, size, dtype=dtype), torch.randn(2, 200, key_heads, size, dtype=dtype)
    table = torch.randperm(200, dtype=torch.int32) if causal else None
    wanted = twin.attention(q.float(), keys.float(), values.float(), attention_tiles(sequences, 512, causal), table)
    tiles = torch.cat([attention_tiles(sequences, triton.query_tile, causal), torch.zeros(2, 4, dtype=torch.int32)])
    close(triton.attention(*there(q, keys, values, tiles, table)), wanted.to(dtype))


@pytest.mark.skipif(INTERPRETED, reason="needs a GPU: the interpreter's sums are numpy's")
@dtypes
def test_a_row_of_attention_has_the_same_bits_however_it_is_cut(dtype):
    q, keys, values = torch.randn(3, 200, 4, 128, dtype=dtype, device=DEVICE)
    table = torch.arange(200, dtype=torch.int32, device=DEVICE)

    def rows(first, last):
        tiles = attention_tiles([(last - first, last)], triton.query_tile, causal=True).to(DEVICE)
        return triton.attention(q[first:last], keys, values, tiles, table)

    assert torch.equal(rows(0, 200), torch.cat([rows(0, 7), rows(7, 130), rows(130, 131), rows(131, 200)]))
