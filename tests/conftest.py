"""Fixtures that many tests share. A server takes seconds to start, so use one of these wherever it will do."""

import os
import shutil
import signal

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and small models gain nothing from more.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # It is read when Triton is first imported.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it, and so its children.

from pathlib import Path

import pytest

from tests.support.server import serve
from tests.support.shared import SHARED

LAYOUTS = ("tiny-nf4", "tiny-bf16", "tiny-lerobot", "tiny-lora")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            (pytest.fail if os.environ.get("REQUIRE_GPU") else pytest.skip)("needs a GPU")


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of outside test files. CI requires it; elsewhere its tests are skipped."""
    if not (SHARED / "robometer").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {SHARED} (or set HEADWAY_SHARED)")
    return SHARED


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """Gives the folder of a generated Robometer checkpoint. Copy it before you change it."""
    from benchmarks.generate import SHAPES, generate

    root = tmp_path_factory.mktemp("generated")

    def checkpoint(shape="tiny", nf4=True, seed=0):
        folder = root / f"{shape}-{'nf4' if nf4 else 'bf16'}-{seed}"
        return folder if folder.exists() else generate(folder, SHAPES[shape], nf4=nf4, seed=seed)

    return checkpoint


@pytest.fixture(scope="session")
def dinov2(tmp_path_factory):
    """A small DINOv2 with random weights, so that the goal family is tested without a download."""
    from tests.support.dinov2 import generate_dinov2

    return generate_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="session")
def server(tmp_path_factory, generated, dinov2):
    """Serves generated checkpoints: `tiny` (the default) and `odd`, which are Robometers, and `goal`."""
    models = {
        "tiny": {"source": generated()},
        "odd": {"source": generated("odd")},
        "goal": {"family": "goal", "source": dinov2, "quantize": "nf4", "quantize_min_weights": 4000},
    }
    with serve(tmp_path_factory.mktemp("server"), models, "--golden-interval", 3600) as running:
        yield running


@pytest.fixture(scope="session")
def authors_server(tmp_path_factory, shared):
    """Serves the four checkpoints that the authors' code was run on, by their folders' names, in float32."""
    root = shared / "robometer"
    models = {name: {"source": root / name, "base": root / "tiny-base"} for name in LAYOUTS}
    del models["tiny-nf4"]["base"]
    with serve(tmp_path_factory.mktemp("authors"), models, "--golden-interval", 3600) as running:
        yield running
