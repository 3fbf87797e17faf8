"""The GPU path without a GPU: it compiles, a graph can hold it, and it stays within its memory."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

from benchmarks.generate import SHAPES, write_configuration
from tests.support.shared import ROOT

KERNELS = {"_attention", "_dequantize", "_matmul", "_norm", "_rotate", "_swiglu"}
SHARED_MEMORY = {"80": 163 * 1024, "86": 99 * 1024, "89": 99 * 1024, "90": 227 * 1024, "120": 99 * 1024}


def dry_run(**arguments):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.dry_run", json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout)
    assert list(found["kernels"]) == [str(capability) for capability in arguments["capabilities"]]
    for capability, kernels in found["kernels"].items():
        for name, used in kernels.items():
            assert used["shared"] <= SHARED_MEMORY[capability], (capability, name, used)
            # Spilling is slow but right, and float32 is not the fast path.
            assert not used["spilled"] or arguments["dtype"] == "float32", (capability, name, used)
    for plan in found["plans"]:
        assert plan["peak"] <= plan["budget"]
    return found


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return write_configuration(tmp_path_factory.mktemp("full"), SHAPES["full"])


def test_robometer_4b(full):
    budgets = [None, 3 * 10**9, 42 * 10**8]
    found = dry_run(
        family="robometer", folder=full, min_weights=4e6, dtype="bfloat16", capabilities=[80, 90], budgets=budgets
    )
    assert set(found["kernels"]["80"]) == set(found["kernels"]["90"]) == KERNELS
    assert found["weights"] <= 2.8e9
    default, small, medium = found["plans"]
    assert default["budget"] < 5e9
    assert small["slots"] >= 90 + 10 * (64 + 9)  # 10 frames of 256x256
    assert min(default["slots"], medium["slots"]) >= 90 + 16 * (300 + 9)  # 16 frames of 480x640


def test_odd_sizes(generated):
    found = dry_run(
        family="robometer", folder=generated("odd"), min_weights=9000, dtype="bfloat16", capabilities=[90], budgets=[]
    )
    assert set(found["kernels"]["90"]) == KERNELS


def test_dinov2(dinov2):
    found = dry_run(family="goal", folder=dinov2, min_weights=4000, dtype="bfloat16", capabilities=[80], budgets=[None])
    assert set(found["kernels"]["80"]) == KERNELS - {"_rotate", "_swiglu"}


@pytest.mark.parametrize("family", ["topreward", pytest.param("roboreward", marks=pytest.mark.slow)])
def test_the_video_families(full, family):
    dry_run(family=family, folder=full, min_weights=4e6, dtype="bfloat16", capabilities=[], budgets=[None])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_consumer_cards(full, dtype):
    dry_run(family="robometer", folder=full, min_weights=4e6, dtype=dtype, capabilities=[86, 89, 120], budgets=[None])
