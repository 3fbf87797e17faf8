"""Manifests as people and spreadsheets save them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from headway.cli import main
from tests.support.clips import noise

CLEAN = 'video,task\nclips/a.npy,"lift the cup, then pour"\nclips/b é.npy,open the drawer\n'
ROWS = [("clips/a.npy", "lift the cup, then pour"), ("clips/b é.npy", "open the drawer")]
SEMICOLONS = "video;task\nclips/a.npy;lift the cup, then pour\nclips/b é.npy;open the drawer\n"


@pytest.fixture
def score(server, tmp_path):
    (tmp_path / "clips").mkdir()
    for name, _ in ROWS:
        np.save(tmp_path / name, noise(1))

    def run(content, *flags):
        (tmp_path / "m.CSV").write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = ["score", str(tmp_path / "m.CSV"), "--url", server.url, "--json", *flags]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("the ", "the\xa0"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        CLEAN.replace("video,task", " Video , TASK\xa0").replace("npy,", "npy , "),
        "Tuesday's run,\n,\n" + CLEAN.replace("\n", ",,\n\n") + ",,,\n",
        CLEAN.removeprefix("video,task\n"),
        SEMICOLONS.removeprefix("video;task\n"),
        CLEAN.replace("clips/b", "video,task\nclips/b"),
        ',task,notes,video\n0,"lift the cup, then pour","two\nlines",clips/a.npy\n1,open the drawer,,clips/b é.npy\n',
    ],
)
def test_each_form_gives_the_same_rollouts(score, tmp_path, content):
    done = score(content)
    assert done.exit_code == 0, done.stderr
    found = [(entry["video"], entry["task"]) for entry in json.loads(done.stdout)["rollouts"]]
    assert found == [(str(tmp_path / name), task) for name, task in ROWS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace('"', ""), "line 2 has more cells"),
        (CLEAN.replace('pour"', "pour"), "never closed"),
        (CLEAN.replace("video", "file"), "no column named 'video'"),
        (CLEAN.replace("task", "task,Task"), "more than one column"),
        (CLEAN.replace("task", "instruction"), "'instruction'"),
        (CLEAN.replace("clips/a.npy", ""), "line 2 names no video"),
        (CLEAN.replace("b é.npy", "b.npy\0"), "line 3 holds a NUL"),
        ("video,task\n", "lists no videos"),
        ("", "no column named 'video'"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(score, content, cause):
    done = score(content)
    assert (done.exit_code, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_blank_task_takes_the_flag_or_fails_alone(score):
    content = CLEAN.replace("open the drawer", "")
    first, second = json.loads(score(content).stdout)["rollouts"]
    assert (first["error"], second["error"]["code"]) == (None, "task_required")
    assert [entry["task"] for entry in json.loads(score(content, "--task", "b").stdout)["rollouts"]] == [
        ROWS[0][1],
        "b",
    ]
