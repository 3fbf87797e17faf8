"""`headway score`, against a real server and in its own process."""

import csv
import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageColor

from benchmarks.launch import COMMAND, environment, until
from headway.cli import main
from headway.client import AsyncClient
from headway.config.models import ASSETS
from headway.errors import Unavailable
from tests.support.clips import noise
from tests.support.server import headway, write_models

TASK, VIDEO = "open the drawer", ASSETS / "example.mp4"
SMALL = "--max-pixels", "4096", "--max-frames", "4"


@pytest.fixture
def score(server, tmp_path, monkeypatch):
    """Runs the command in a folder with clips 0.npy to 9.npy."""
    monkeypatch.chdir(tmp_path)
    for seed in range(10):
        np.save(f"{seed}.npy", noise(3, seed=seed))

    def run(*arguments, status=0, charset="utf-8"):
        done = CliRunner(charset).invoke(
            main, ["score", "--url", server.url, *SMALL, *map(str, arguments)], catch_exceptions=False
        )
        assert done.exit_code == status, done.output
        return done

    return run


def manifest(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def test_a_folder_is_scored_in_order_and_bad_files_lose_nothing(score, server, tmp_path):
    (tmp_path / "run/seed").mkdir(parents=True)
    for name in ("ep10.mp4", "ep2.MP4", "seed/ep1.mp4"):
        shutil.copy(VIDEO, tmp_path / "run" / name)
    for name in ("._ep2.mp4", "notes.txt", "ep3.mp4"):
        (tmp_path / "run" / name).write_text("no video")
    done = score("run", "gone.mp4", "--task", TASK, "--json", "out.json", "--csv", "out.csv", status=1)

    report = json.loads((tmp_path / "out.json").read_text())
    expected = server.progress(VIDEO, task=TASK, max_pixels=4096, max_frames=4)
    names = ["run/ep2.MP4", "run/ep3.mp4", "run/ep10.mp4", "run/seed/ep1.mp4", "gone.mp4"]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [entry["video"] for entry in report["rollouts"]] == [row["video"] for row in rows] == names
    for entry, row, line in zip(report["rollouts"], rows, done.stdout.splitlines()[2:7], strict=True):
        if entry["video"] in ("run/ep3.mp4", "gone.mp4"):
            assert (entry["succeeded"], "progress" in entry, row["final_progress"]) == (None, False, "")
            assert f"{entry['video']}: {row['error']}" in done.stderr and row["error"] == entry["error"]["detail"]
            assert line.split()[-1] == "error"
        else:
            assert entry["progress"] == pytest.approx(expected["progress"], abs=1e-5)
            assert float(row["final_success"]) == pytest.approx(expected["success"][-1], abs=1e-5)
            name, curve, progress, success, _ = line.split()
            assert (name, progress, success) == (
                row["video"],
                *(f"{entry[k][-1]:.3f}" for k in ("progress", "success")),
            )
            assert "▁▂▃▄▅▆▇█".index(curve[-1]) == int(entry["progress"][-1] * 8)
    assert (report["format_version"], report["errors"], report["success_rate"]["scored"]) == (1, 2, 3)


@pytest.mark.parametrize("signal_name", ["success", "progress"])
def test_the_success_rate_follows_the_threshold(score, signal_name):
    arguments = *(f"{seed}.npy" for seed in range(10)), "--task", TASK, "--judge-by", signal_name
    report = json.loads(score("--json", *arguments, "--success-threshold", 0).stdout)
    finals = sorted(entry[signal_name][-1] for entry in report["rollouts"])
    # Wilson's 95% intervals, as tables give them.
    assert report["success_rate"] == pytest.approx(
        {"successes": 10, "scored": 10, "rate": 1, "low": 0.7225, "high": 1}, abs=1e-4
    )
    table = score(*arguments, "--success-threshold", (finals[1] + finals[2]) / 2).stdout
    assert "8/10 = 80% (95% interval 49% to 94%)" in table
    assert (table.count(" pass"), table.count(" fail")) == (8, 2)


def test_the_goal_family_is_judged_by_progress_with_each_rows_goal(score):
    for seed in (0, 1):
        Image.fromarray(noise(3, seed=seed)[-1]).save(f"{seed}.png")
    manifest("m.csv", [["video", "goal"], ["0.npy", ""], ["1.npy", "1.png"]])
    report = json.loads(score("m.csv", "--model", "goal", "--goal", "0.png", "--json").stdout)
    assert report["judge_by"] == "progress"
    assert [entry["progress"][-1] for entry in report["rollouts"]] == pytest.approx([1, 1], abs=1e-3)


def test_tasks_stay_text_in_the_csv_the_table_and_the_plot(score, tmp_path):
    tasks = ["=HYPERLINK(A1)", "+1", "-1", "@SUM(A1)", '<script>a, "b"</script>', "[red]:cat: $\\bad$ \x1b[2J é"]
    manifest("m.csv", [["video", "task"], *(["0.npy", task] for task in tasks)])
    done = score("m.csv", "--csv", "out.csv", "--json", "out.json", "--plot", "out.svg")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["task"] for row in rows] == [*(f"'{task}" for task in tasks[:4]), *tasks[4:]]
    assert list(json.loads((tmp_path / "out.json").read_text())["success_rate_by_task"]) == tasks
    assert "[red]:cat: $\\bad$ \\x1b[2J é" in done.stdout
    assert "<script>" not in (tmp_path / "out.svg").read_text()
    assert score("0.npy", "--task", " =1", "--csv", "-").stdout.splitlines()[1].startswith('"0.npy","\' =1"')


def test_the_table_survives_an_output_that_is_not_utf8(score):
    manifest("m.csv", [["video", "task"], ["0.npy", "打开"], ["1.npy", "é"]])
    assert "  ??: " in score("m.csv", charset="cp1252").stdout


def test_the_plot_has_the_frames_above_the_curves(score):
    np.save("green.npy", np.full((3, 48, 64, 3), (0, 255, 0), np.uint8))
    score("green.npy", VIDEO, "gone.mp4", "--task", TASK, "--plot", "out.png", status=1)
    pixels = np.asarray(Image.open("out.png").convert("RGB"))[110:]  # Under the legend.

    def rows(colour):
        return np.nonzero((pixels == ImageColor.getrgb(colour)).all(-1))[0]

    assert len(rows("#00ff00")) > 3 * 100 * 75
    for curve in ("#2563eb", "#d97706"):
        assert len(rows(curve)) > 1000 and rows(curve).min() > rows("#00ff00").max()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a task"),
        (["--model", "goal"], "needs a goal"),
        (["--model", "nope"], "Choose from tiny"),
        (["--model", "goal", "--goal", "1.npy", "--judge-by", "success"], "no success output"),
        (["--task", TASK, "--goal", "1.npy"], "does not read a goal"),
        (["--fps", "-1"], "fps"),
        (["--csv", "0.npy"], "would replace"),
        (["--csv", "rollout.mp4"], "would replace"),
        (["--json", "absent/out.json"], "no folder"),
        (["--plot", "out.txt"], ".png"),
        (["."], "holds no videos"),
        (["rollouts.xlsx"], "CSV UTF-8"),
    ],
)
def test_a_mistake_is_named_before_any_scoring(score, arguments, cause):
    done = score("0.npy", *arguments, status=1)
    assert cause in done.stderr and not done.stdout


def test_paths_that_all_miss_are_named_before_a_model_loads(tmp_path):
    listed = manifest(tmp_path / "m.csv", [["video", "task"], ["a.mp4", TASK], ["b.mp4", TASK]])
    done = CliRunner().invoke(main, ["score", str(listed), "--config", "absent.yaml"], env={"HEADWAY_URL": None})
    assert done.exit_code == 1 and "a.mp4', nor any of the other 1" in done.stderr


def test_a_rollout_that_is_listed_twice_is_pointed_out(score, tmp_path):
    assert "0.npy' is listed more than once" in score("0.npy", "1.npy", tmp_path / "0.npy", "--task", TASK).stderr
    assert not score("0.npy", "1.npy", "--task", TASK).stderr


def test_an_output_that_cannot_be_written_loses_no_other(score, tmp_path):
    (tmp_path / "out.json").symlink_to("absent/out.json")
    done = score("0.npy", "--task", TASK, "--json", "out.json", "--csv", "out.csv", status=1)
    assert "Cannot write out.json" in done.stderr and "Success rate" in done.stdout
    assert "0.npy" in (tmp_path / "out.csv").read_text()


def test_a_terminal_shows_a_bar_and_ctrl_c_keeps_what_is_scored(score, server, tmp_path):
    manifest("m.csv", [["video"], *[["0.npy"]] * 5000])
    screen, terminal = pty.openpty()
    command = [*COMMAND, "score", "m.csv", "--task", TASK, "--url", server.url, "--json"]
    with (tmp_path / "out.json").open("w") as output:
        process = subprocess.Popen(command, env=environment(tmp_path, TERM="xterm"), stdout=output, stderr=terminal)
    os.close(terminal)
    shown = bytearray()
    until(lambda: shown.extend(os.read(screen, 4096)) or re.search(rb"[1-9]\d*/5000", shown))
    process.send_signal(signal.SIGINT)
    with suppress(OSError):
        while os.read(screen, 2**16):
            pass
    os.close(screen)
    assert process.wait() == 130
    report = json.loads((tmp_path / "out.json").read_text())
    assert 0 < report["success_rate"]["scored"] == 5000 - report["errors"] < 5000


def test_in_process_it_loads_one_model_and_gives_the_servers_scores(score, generated, tmp_path):
    write_models(tmp_path, {"broken": {"source": tmp_path / "absent"}, "tiny": {"source": generated()}})
    arguments = VIDEO, "0.npy", "models.yaml", "gone.mp4", "--task", TASK, "--model", "tiny", "--json"
    done = headway(tmp_path, "score", *arguments, *SMALL)
    assert done.returncode == 1 and "broken" not in done.stderr, done.stderr
    here, there = (json.loads(run.stdout)["rollouts"] for run in (done, score(*arguments, status=1)))
    assert [bool(entry["error"]) for entry in here] == [False, False, True, True]
    for ours, theirs in zip(here, there, strict=True):
        for name in ("progress", "success", "frame_indices", "timestamps"):
            assert ours.get(name) == pytest.approx(theirs.get(name), abs=1e-5)
        assert ours["error"] == theirs["error"]


@pytest.mark.parametrize("command", ["score", "label"])
@pytest.mark.parametrize("typed", [True, False])
def test_a_url_never_overrides_a_typed_config(server, command, typed):
    flags, variables = (["--url", server.url], {}) if typed else ([], {"HEADWAY_URL": server.url})
    done = CliRunner().invoke(main, [command, str(VIDEO), "--config", "mine.yaml", *flags], env=variables)
    assert done.exit_code == 2 and "cannot go with --url or HEADWAY_URL" in done.stderr


@pytest.mark.parametrize("field", ["revision", "quantization", "dtype"])
def test_a_score_from_other_weights_is_not_counted(score, monkeypatch, field):
    ask = AsyncClient.progress

    async def upgraded(self, source, task, **options):
        reply = await ask(self, source, task, **options)
        return reply.model_copy(update={field: "other"}) if source.name == "1.npy" else reply

    monkeypatch.setattr(AsyncClient, "progress", upgraded)
    report = json.loads(score("0.npy", "1.npy", "--task", TASK, "--json", status=1).stdout)
    assert (report["success_rate"]["scored"], report["rollouts"][1]["error"]["code"]) == (1, "model_changed")


def test_a_rollout_that_runs_out_of_memory_fails_alone(score, monkeypatch):
    ask = AsyncClient.progress

    def tight(self, source, task, **options):
        if source.name == "0.npy":
            raise Unavailable("The device ran out of memory.", "out_of_memory")
        return ask(self, source, task, **options)

    monkeypatch.setattr(AsyncClient, "progress", tight)
    report = json.loads(score("0.npy", "1.npy", "2.npy", "--task", TASK, "--jobs", 1, "--json", status=1).stdout)
    assert (report["success_rate"]["scored"], report["rollouts"][0]["error"]["code"]) == (2, "out_of_memory")
