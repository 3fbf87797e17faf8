"""The shipped configuration, with the real DINOv2 weights."""

import json
import re
import subprocess
import sys
import sysconfig

import av
import numpy as np
import pytest

from benchmarks.launch import until
from tests.support.server import npy, serve
from tests.support.shared import ROOT

pytestmark = pytest.mark.hub
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A server from a built wheel, with no configuration, outside the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT],
        check=True,
        capture_output=True,
    )
    (wheel,) = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, folder / "site"], check=True)
    # -S keeps out the editable install, which a .pth file adds.
    command, path = [sys.executable, "-S", "-m", "headway"], f"{folder / 'site'}:{sysconfig.get_path('purelib')}"
    with serve(folder, None, "--log-format", "text", command=command, PYTHONPATH=path, **NO_GPU) as running:
        yield running


def test_the_printed_curl_line_works(installed):
    line = until(lambda: re.search(r"^curl .*", installed.log.read_text(), re.MULTILINE))[0]
    assert str(ROOT / "app") not in line
    reply = json.loads(subprocess.run(line, shell=True, check=True, capture_output=True).stdout)
    assert (reply["model"], reply["quantization"], len(reply["revision"])) == ("goal-dinov2", "nf4", 40)
    assert reply["progress"][0] == 0
    assert reply["progress"][-1] > 0.9


@pytest.mark.parametrize(("name", "count"), [("berkeley_rpt_stack_cup", 10), ("jaco_play_pick_up_green_cup", 13)])
def test_real_clips_rise_return_and_stall(installed, shared, name, count):
    with av.open(shared / "real" / f"{name}.mp4") as file:
        every = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    frames = every[np.linspace(0, len(every) - 1, count).astype(int)]

    def score(frames):
        return installed.progress(frames, goal=npy(every[-1]), max_frames=64)

    clips = json.loads((shared / "robometer/full-size/real_model_outputs.json").read_text())["clips"]
    (published,) = (clip["progress"] for clip in clips if clip["video"] == f"{name}.mp4")
    forward = score(frames)
    assert (forward["progress"][0], forward["progress"][-1], forward["summary"]["stalled"]) == (0, 1, False)
    assert np.corrcoef(forward["progress"], published)[0, 1] > 0.9
    assert score(np.concatenate([frames, frames[::-1]]))["progress"][-1] == 0
    assert score(frames[[*range(count // 2), *[count // 2] * 8]])["summary"]["stalled"]
