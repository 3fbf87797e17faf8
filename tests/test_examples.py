"""Each example, run as its docstring says, against a real server."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from headway import Client
from headway.config.models import ASSETS
from tests.media.cards import draw_card, read_card
from tests.media.videos import encode
from tests.support.clips import noise

EXAMPLES, TASK = Path(__file__).parent.parent / "examples", "open the drawer"


@pytest.fixture
def example(server, monkeypatch, capsys):
    """Gives a script's exit code and the lines that it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--url", server.url])
        try:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, capsys.readouterr().out.splitlines()

    return run


def record(path, frames, fps=3):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264rgb", fps, {"qp": "0"}, width=96, height=64, pix_fmt="rgb24")
        for frame in [*(av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in frames), None]:
            container.mux(stream.encode(frame))
    return path


def test_judge_rollouts_ranks_and_sorts_into_three(example, server, tmp_path):
    videos = [record(tmp_path / f"{seed}.mp4", noise(4, seed=seed)) for seed in range(3)]
    shutil.copy(ASSETS / "models.yaml", tmp_path / "bad.mp4")
    finals, names = zip(*sorted((server.progress(v, task=TASK)["progress"][-1], v.name) for v in videos), strict=True)
    marks = "--fails", np.mean(finals[:2]), "--passes", np.mean(finals[1:])
    status, lines = example("judge_rollouts.py", tmp_path, "--task", TASK, *marks)
    assert status == 1 and lines[0].startswith("skipped bad.mp4")
    ranked = [(line.split()[0], line.split()[-1]) for line in lines[1:4]]
    assert ranked == list(zip(["pass", "review", "fail"], names[::-1], strict=True))


@pytest.mark.parametrize(
    ("order", "status", "reason", "seen"),
    [([0, 1] + [0] * 30, 3, "stalled", 12), ([0, 1, 2, 2, 2], 0, "succeeded", 3), ([0, 1], 4, "ended", 2)],
)
def test_live_monitor_stops_when_it_should(example, tmp_path, order, status, reason, seen):
    start, _, goal = noise(3)
    frames = np.stack([start, start // 2 + goal // 2, goal])
    Image.fromarray(goal).save(tmp_path / "goal.png")
    video = record(tmp_path / "episode.mp4", frames[order].repeat(2, 0), fps=6)
    flags = "--model", "goal", "--goal", tmp_path / "goal.png", "--threshold", 0.99, "--patience", 3
    code, lines = example("live_monitor.py", video, *flags)
    assert (code, lines[-1], len(lines) - 1) == (status, f"stop: {reason}", seen)


def test_live_monitor_names_a_mistake_in_one_line(example, tmp_path):
    assert "needs a task" in example("live_monitor.py", ASSETS / "example.mp4")[0]
    assert "No such file" in example("live_monitor.py", tmp_path / "absent.mp4", "--task", TASK)[0]


def test_live_monitor_plays_a_recording_upright_and_a_bare_stream_at_its_rate(tmp_path):
    camera = runpy.run_path(str(EXAMPLES / "live_monitor.py"))["camera"]
    turned = encode([np.rot90(draw_card(7), -1).copy()], prepare=lambda stream: stream.set_display_rotation(90))
    for video, shown in (turned, [7]), (encode(21, "h264"), [0, 10, 20]):
        (tmp_path / "video").write_bytes(video)
        assert list(map(read_card, camera(str(tmp_path / "video"), 3))) == shown


class Slides(gym.Env):
    """Shows five frames, which depend on the seed."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(5)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.at = noise(5, seed=seed), 0
        return 0, {}

    def step(self, action):
        self.at += 1
        return self.at, 7.0, self.at == 4, False, {}

    def render(self):
        return self.frames[self.at]


def test_gym_reward_is_the_change_in_progress(example, server):
    expected = [server.progress(noise(5, seed=seed), task=TASK, mode="prefix")["progress"] for seed in (0, 1)]
    wrapper = runpy.run_path(str(EXAMPLES / "gym_reward.py"))["ProgressReward"]
    with Client(server.url) as client, wrapper(Slides("rgb_array"), client, TASK) as env:
        for seed, series in enumerate(expected):
            env.reset(seed=seed)
            steps = [env.step(0) for _ in range(4)]
            assert [step[1] for step in steps] == pytest.approx(np.diff(series), abs=2e-5)
            assert steps[-1][4]["env_reward"] == 7

    gym.register("Slides-v0", Slides)
    status, lines = example("gym_reward.py", "Slides-v0", "--task", TASK)
    returns = [float(re.search(r"return (\S+)", line)[1]) for line in lines]
    assert (status, returns) == (0, pytest.approx([series[-1] - series[0] for series in expected], abs=1e-4))
