"""Which episodes are flagged, and the page that shows them."""

import json
import os

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from benchmarks.synthetic.dataset import write_dataset
from headway.datasets.episodes import Episode, Labels
from headway.datasets.review import review
from tests.datasets.layouts import LISTING, edit
from tests.support.programs import program

TASKS = ["<img src=x onerror=alert(1)></p><script>alert(2)</script>", 'lift &amp; "pour" the café\'s 杯子']


def reviewed(knots, success, index=0, frames=600):
    noise = np.random.default_rng(0).normal(0, 0.02, frames)
    progress = np.interp(np.linspace(0, len(knots) - 1, frames), range(len(knots)), knots) + noise
    chances = None if success is None else np.where(np.arange(frames) >= frames / 2, success, 0)
    return review(
        Labels(Episode(index, "", frames, 0, "", 0), progress, chances, frames, "", b"", float(progress[-1])), 30, 0.5
    )


@pytest.mark.parametrize(
    ("knots", "success", "flags"),
    [
        ([0, 0.9], 0.9, []),
        ([0, 0.9, 0.9, 0.9], None, []),
        ([0, 0.7, 0.7], 0.9, []),
        ([0, 0.9], 0.1, ["fails"]),
        ([0, 0.4], None, ["fails"]),
        ([0, 0.5, 0.9, 0.5, 0.9, 1], 0.9, ["regresses"]),
        ([0.3, 0.3, 0.9], 0.9, ["stalls"]),
        ([0, 0.6, 0.1], 0.1, ["fails", "regresses", "stalls"]),
    ],
)
def test_flags_on_noisy_curves(knots, success, flags):
    assert reviewed(knots, success).flags == flags


def test_the_worst_come_first():
    curves = [([0, 0.9], 0.9), ([0.3, 0.3, 0.9], 0.9), ([0, 0.9], 0.3), ([0, 0.9], 0.1), ([0, 0.6, 0.1], 0.4)]
    ranked = sorted((reviewed(*curve, index) for index, curve in enumerate(curves)), key=lambda each: each.rank)
    assert [each.episode for each in ranked] == [4, 3, 2, 1, 0]


def test_an_episode_of_one_frame(label, tmp_path):
    assert len(json.loads(label(write_dataset(tmp_path / "d", 2, 1, (64, 64)), "--json").stdout)["ranking"]) == 2


def test_the_page_shows_text_as_text_and_loads_nothing(label, output, tmp_path):
    root = write_dataset(tmp_path / "<b>set", 4, 5, (64, 96), tasks=TASKS)
    edit(root / LISTING, lambda rows: rows[3].update(length=6))
    ranking = [each["episode"] for each in json.loads(label(root, "--json", status=1).stdout)["ranking"]]
    address, faults = output.with_suffix(".html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program(os.environ.get("CHROMIUM", "chromium"))).new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
        page.goto(address)
        assert page.locator("h1").text_content() == "<b>set"
        assert page.locator(".task").all_text_contents() == [TASKS[index % 2] for index in ranking]
        assert page.evaluate("[...document.querySelectorAll('article')].map(a => a.id)") == [
            f"episode-{index}" for index in ranking
        ]
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [4 * 96] * 3
        assert page.evaluate("[...document.querySelectorAll('polyline')].map(l => l.points.length)") == [150] * 6
        assert page.locator(".broken").text_content().startswith("Episode 3: Its length is 6")
        assert not page.locator("script").count() and not faults
