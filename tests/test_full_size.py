"""Robometer-4B's real size: generated weights, and the published ones for whoever has them."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.clips import noise
from tests.support.server import serve


@pytest.mark.slow
def test_a_full_size_checkpoint_is_served_on_a_cpu_in_under_6_gb(generated, tmp_path):
    with serve(tmp_path, {"full": {"source": generated("full")}}, OMP_NUM_THREADS=str(os.cpu_count())) as server:
        reply = server.progress(noise(10, 256, 256), task="open the drawer")
        (model,) = server.http.get("/models").json()["models"]
        peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
    shutil.rmtree(generated("full"))
    print(f"peak {peak / 1e9:.2f} GB; {model}; {reply['timings']}")
    assert len(set(reply["progress"])) == 10
    assert model["weight_bytes"] <= 2.8e9
    assert peak < 6e9


@pytest.mark.skipif("ROBOMETER_SOURCE" not in os.environ, reason="set ROBOMETER_SOURCE to the published weights")
def test_the_published_weights_give_the_published_series(shared, tmp_path):
    """The authors did not say which mode or revision made their series, so this is a rough check of the nearer mode."""
    source = os.environ["ROBOMETER_SOURCE"]
    clips = json.loads((shared / "robometer/full-size/real_model_outputs.json").read_text())["clips"]
    with serve(
        tmp_path, {"real": {"source": Path(source).resolve() if Path(source).exists() else source, "device": "auto"}}
    ) as server:
        for clip in clips:
            errors = {}
            for mode in ("sequence", "prefix"):
                reply = server.progress(shared / "real" / clip["video"], task=clip["task"], fps=clip["fps"], mode=mode)
                errors[mode] = np.abs(np.subtract(reply["progress"], clip["progress"])).mean()
            print(clip["video"], errors)
            assert min(errors.values()) < 0.06
