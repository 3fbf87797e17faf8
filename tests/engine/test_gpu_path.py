"""Whole models through the Triton kernels and the padded buffers of the graphs, against the plain torch path."""

import json

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from headway.engine.cuda import Cuda
from headway.engine.memory import Capacity
from headway.engine.runner import Runner
from headway.engine.startup import checked_runner
from headway.errors import RequestError, ScoringError
from headway.kernels.torch_ops import TorchOps
from headway.kernels.triton_ops import TritonOps
from headway.media.frames import Frame
from headway.media.resize import resize
from headway.models.family import Query
from tests.support.clips import noise
from tests.support.devices import DEVICE, INTERPRETED, NoCuda
from tests.support.models import frames_of, loaded, series


def through_kernels(folder, cache, capacity, query, frames, **keys):
    ops = TritonOps()
    with torch.no_grad():
        model = loaded(folder, cache, ops, DEVICE, **keys)
        runner = Runner(model, ops, capacity, (NoCuda if INTERPRETED else Cuda)(DEVICE))
    if INTERPRETED:  # What padding rows leave behind must reach no result.
        for pool in runner.pools:
            pool.fill_(torch.nan)
    return series(runner, capacity, query, frames)


def test_odd_sizes_match_the_torch_path(generated, tmp_path):
    capacity, query, frames = Capacity((48, 64), 200, 64), Query("push it"), frames_of(noise(2, 32, 96))
    found = through_kernels(generated("odd"), tmp_path, capacity, query, frames)
    wanted = series(Runner(loaded(generated("odd"), tmp_path), TorchOps(), capacity, None), capacity, query, frames)
    np.testing.assert_allclose(found.logits, wanted.logits, atol=2e-5)


def test_dinov2_matches_the_torch_path(dinov2, tmp_path):
    goal, first = frames_of(noise(2, 224, 224))
    capacity, keys = Capacity((257,), 600, 257), {"family": "goal", "quantize": "nf4", "quantize_min_weights": 4000}
    found = through_kernels(dinov2, tmp_path, capacity, Query(goal=goal), [first], **keys)
    plain = Runner(loaded(dinov2, tmp_path, **keys), TorchOps(), capacity, None)
    np.testing.assert_allclose(found.logits, series(plain, capacity, Query(goal=goal), [first]).logits, atol=1e-5)


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param("tiny-nf4", marks=pytest.mark.slow if INTERPRETED else ()),
        pytest.param("tiny-lora", marks=pytest.mark.gpu),
    ],
)
def test_the_authors_numbers(shared, tmp_path, layout):
    root = shared / "robometer"
    expected = json.loads((root / "expected.json").read_text())
    case, wanted = expected["cases"]["tiny_20x30"], expected["outputs"][layout]["progress"]["tiny_20x30"]
    frames = [Frame.of(resize(x, (64, 96))) for x in np.load(root / "cases" / case["file"])["frames"]]
    capacity = Capacity((16, 96), 200, 96)
    found = through_kernels(root / layout, tmp_path, capacity, Query(case["task"]), frames, base=root / "tiny-base")
    np.testing.assert_allclose([found.progress, found.success], [wanted["progress"], wanted["success"]], atol=1e-4)


class RowByRow(TorchOps):
    """Ops whose bits depend on nothing but the row: they work in float64 and round to bfloat16."""

    query_tile = 64

    def matmul(self, x, weight, bias):
        return super().matmul(x.double(), weight.double(), None if bias is None else bias.double()).to(x.dtype)

    def attention(self, q, keys, values, tiles, table):
        return super().attention(q.double(), keys.double(), values.double(), tiles, table).to(q.dtype)


class Splitting(RowByRow):
    """As cuBLAS may be: other bits in the last rows of one size of matmul."""

    def __init__(self, rows, surer):
        super().__init__()
        self.rows, self.surer = rows, surer

    def matmul(self, x, weight, bias):
        out = super().matmul(x, weight, bias)
        out[-2:] *= 1.1 if len(x) == self.rows else 1
        return out

    def without_cublas(self):
        return self.surer


@pytest.mark.parametrize("rows", [192, 4 * 192, 192 // 16], ids=["decoder", "vision", "heads"])
@torch.no_grad()
def test_start_up_changes_matmul_if_one_graph_gives_other_bits(generated, tmp_path, rows):
    model, capacity = loaded(generated(), tmp_path, dtype=torch.bfloat16), Capacity((64, 192, 256), 512, 512)
    sure = RowByRow()
    assert checked_runner(model, Splitting(rows, sure), capacity, NoCuda(model.device)).ops is sure
    with pytest.raises(ScoringError, match="batch-mates"):
        checked_runner(model, Splitting(rows, None), capacity, NoCuda(model.device))


def test_start_up_refuses_memory_that_cannot_hold_its_own_prompt(generated, tmp_path):
    with pytest.raises(RequestError, match="memory holds 100"):
        checked_runner(loaded(generated(), tmp_path), TorchOps(), Capacity((64,), 100, 64), None)
