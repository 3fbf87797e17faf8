"""Stopping and resuming."""

import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest

from benchmarks.launch import COMMAND, environment
from benchmarks.synthetic.dataset import CAMERA, write_dataset
from headway.client import AsyncClient
from headway.datasets.clips import Cutter
from headway.errors import Unavailable
from tests.datasets.layouts import LISTING, Table, edit, video_of
from tests.support.server import headway, write_models

SCORED = "headway_frames_scored_total"


@contextmanager
def started(root, output, server):
    """The command, once it has labelled an episode."""
    command = [*COMMAND, "label", root, "--url", server.url, "--output", output]
    with subprocess.Popen(command, env=environment(output.parent), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("frames/s" in line for line in process.stderr) or process.wait() == 0
            yield process
        finally:
            process.kill()


def test_killed_at_random_points_it_writes_the_same_rows(many, label, output, server):
    root, unbroken = many
    print("seed", seed := random.randrange(2**32))
    chance = random.Random(seed)
    for _ in range(3):
        with started(root, output, server):
            time.sleep(chance.uniform(0, 0.03))
    assert "Resuming" in label(root).stderr
    Table.read(output).assert_same(unbroken)
    assert {path.name for path in output.parent.iterdir()} == {"labels.parquet", "labels.html", "labels.resume"}


def test_one_run_at_a_time_and_ctrl_c(label, output, server, tmp_path):
    root = write_dataset(tmp_path / "endless", 400, 2, (64, 64), per_file=400)
    with started(root, output, server) as process:
        process.send_signal(signal.SIGSTOP)
        assert "Another `headway label`" in label(root, "--restart", status=1).stderr
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        said = process.stderr.read()
        assert process.wait() == 130 and "same command resumes" in said and "Traceback" not in said
    assert not output.exists()


def test_a_servers_run_is_finished_in_process(many, label, output, generated, tmp_path):
    root, unbroken = many
    label(root, "--episodes", "0-3")
    write_models(tmp_path, {"renamed": {"source": generated()}})
    done = headway(tmp_path, "label", root, "--output", output)
    assert done.returncode == 0 and "4 of 12 episodes are done" in done.stderr, done.stderr
    Table.read(output).assert_same(unbroken)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "odd"], "revision"),
        (["--context", 3], "context 4, not 3"),
        (["--rounding", "down"], "rounding nearest, not down"),
        (["--fps", 10], "fps 30.0, not 10.0"),
        (["--max-pixels", 5000], "max_pixels"),
    ],
)
def test_other_weights_or_settings_are_refused(flags, cause, three, label, output):
    label(three, "--episodes", 0)
    before = output.read_bytes()
    assert cause in label(three, *flags, status=1).stderr
    assert output.read_bytes() == before
    label(three, *flags, "--restart", "--episodes", 1)


def test_weights_that_change_during_a_run_stop_it(three, label, output, monkeypatch):
    ask = AsyncClient.progress

    def swapped(self, source, task, **options):
        return ask(self, source, task, **options | {"model": "odd" if task == "open the drawer" else "tiny"})

    monkeypatch.setattr(AsyncClient, "progress", swapped)
    assert "changed from" in label(three, "--jobs", 1, status=1).stderr
    monkeypatch.undo()
    assert "1 of 3 episodes are done" in label(three).stderr


def test_a_restart_that_cannot_start_discards_nothing(three, label, output):
    label(three)
    label(three, "--restart", "--model", "goal", status=1)
    assert output.exists() and "3 of 3 episodes are done" in label(three).stderr


def move(rows):
    for edge in ("from", "to"):
        rows[0][f"videos/{CAMERA}/{edge}_timestamp"] += 1 / 30


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write_dataset(root, 3, 11, (64, 96), seed=5),
        lambda root: edit(root / "meta/tasks.parquet", lambda rows: rows[0].update(task="wave")),
        lambda root: edit(root / LISTING, move),
    ],
    ids=["frames", "task", "range"],
)
def test_a_changed_dataset_is_refused(change, dataset, label):
    label(dataset, "--episodes", 0)
    change(dataset)
    assert "Episode 0 has changed" in label(dataset, status=1).stderr


def test_after_a_repair_only_the_broken_episode_is_scored(three, dataset, label, output, server):
    video = video_of(dataset, CAMERA)
    video.write_bytes(video.read_bytes()[:-500])
    label(dataset, status=1)
    shutil.copy(video_of(three, CAMERA), video)
    before = server.metric(SCORED)
    label(dataset)
    assert server.metric(SCORED) - before == 11
    assert Table.read(output).metadata["complete"] and not output.with_suffix(".incomplete.parquet").exists()


def test_a_copied_dataset_is_compared_once(three, dataset, label):
    label(three)
    with patch.object(Cutter, "cut", autospec=True, side_effect=Cutter.cut) as cut:
        assert "3 of 3 episodes are done" in label(dataset).stderr
        label(dataset)
    assert cut.call_count == 3


def test_a_store_that_cannot_be_read_is_refused(three, label, output):
    label(three, "--episodes", 0)
    with closing(sqlite3.connect(store := output.with_suffix(".resume"))) as database:
        database.execute("PRAGMA user_version = 2")
    assert "format 2" in label(three, status=1).stderr
    label(three, "--restart")
    store.write_text("text" * 100)
    assert "not a database" in label(three, status=1).stderr


def test_fewer_episodes_do_not_replace_a_table_unasked(three, label, output):
    label(three)
    before = output.read_bytes()
    assert "leaves out 2 of the episodes" in label(three, "--episodes", 1, status=1).stderr
    assert output.read_bytes() == before
    label(three, "--episodes", 1, "--restart")
    label(three, "--episodes", "0-1")
    assert Table.read(output).metadata["episodes"] == [0, 1]


@pytest.mark.parametrize(("code", "labelled"), [("out_of_memory", True), ("golden_failed", False)])
def test_only_a_fault_of_the_episodes_own_lets_the_run_go_on(three, label, output, monkeypatch, code, labelled):
    ask = AsyncClient.progress

    def failing(self, source, task, **options):
        if task == "open the drawer":
            raise Unavailable("No score.", code)
        return ask(self, source, task, **options)

    monkeypatch.setattr(AsyncClient, "progress", failing)
    assert ("Episode 1 is broken" in label(three, "--jobs", 1, status=1).stderr) == labelled
    assert output.with_suffix(".incomplete.parquet").exists() == labelled
