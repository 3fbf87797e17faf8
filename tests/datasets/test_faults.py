"""Broken episodes, broken datasets and wrong commands."""

import json

import av
import pytest

from benchmarks.synthetic.dataset import CAMERA
from benchmarks.synthetic.video import pan, write_video
from tests.datasets.layouts import DATA, LISTING, Table, convert, edit, run, video_of

START, END = (f"videos/{CAMERA}/{edge}_timestamp" for edge in ("from", "to"))


def listing(episode, **values):
    return lambda root: edit(root / LISTING, lambda rows: rows[episode].update(values))


def info(**values):
    def change(root):
        path = root / "meta/info.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | values))

    return change


def truncate(root):
    video = video_of(root, CAMERA)
    video.write_bytes(video.read_bytes()[:-500])


@pytest.mark.parametrize(
    ("damage", "episode", "cause"),
    [
        (lambda root: edit(root / "meta/tasks.parquet", lambda rows: rows[1].update(task=" ")), 1, "missing or blank"),
        (lambda root: edit(root / "meta/tasks.parquet", list.pop), 1, "missing or blank"),
        (lambda root: edit(root / LISTING, list.pop), 2, "meta/episodes lacks it"),
        (lambda root: edit(root / DATA, lambda rows: rows.pop(15)), 1, "has 10 rows"),
        (lambda root: edit(root / DATA, lambda rows: rows[15].update(index=0)), 1, "not in the order"),
        (lambda root: edit(root / DATA, lambda rows: [r.update(index=r["index"] - 1) for r in rows[22:]]), 2, "also"),
        (lambda root: edit(root / DATA, lambda rows: rows[15].update(timestamp=0)), 1, "timestamps"),
        (listing(1, **{END: 21 / 30}), 1, "has 10 frames"),
        (listing(1, **{START: None}), 1, "no valid range"),
        (listing(2, **{START: 23 / 30, END: 34 / 30}), 2, "no frame at 1.100 s"),
        (listing(0, **{f"videos/{CAMERA}/file_index": 5}), 0, "file-005.mp4 is missing"),
        (listing(0, **{"data/file_index": 5}), 0, "file-005.parquet is missing"),
        (truncate, 2, "truncated"),
    ],
)
def test_a_broken_episode_is_named_and_the_rest_are_kept(damage, episode, cause, dataset, label, output):
    damage(dataset)
    done = label(dataset, status=1)
    [line] = [line for line in done.stderr.splitlines() if line.startswith("  Episode")]
    assert f"Episode {episode}:" in line and cause in line
    assert not output.exists() and "sample_weighting" not in done.output
    table, kept = Table.read(output.with_suffix(".incomplete.parquet")), sorted({0, 1, 2} - {episode})
    assert (table.metadata["complete"], table.metadata["episodes"]) == (False, kept)
    assert table.columns["episode_index"] == [index for index in kept for _ in range(11)]
    assert cause in output.with_suffix(".html").read_text()


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:200], lambda data: data[:26], lambda data: b"text", lambda data: None]
)
@pytest.mark.parametrize("row", [11, 15])
def test_a_damaged_image_breaks_its_episode(spoil, row, three, label, tmp_path):
    convert(three, CAMERA, root := tmp_path / "images", "v3.0", "PNG")
    edit(root / DATA, lambda rows: rows[row][CAMERA].update(bytes=spoil(rows[row][CAMERA]["bytes"])))
    assert [each["episode"] for each in json.loads(label(root, "--json", status=1).stdout)["broken"]] == [1]


def test_damage_in_an_open_gop_breaks_its_episode(dataset, label):
    video, options = video_of(dataset, CAMERA), {"x264-params": "b-adapt=0:scenecut=0:keyint=8:open-gop=1"}
    write_video(video, pan(33, (64, 96), 0), (64, 96), "libx264", options)
    with av.open(video) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux() if packet.is_keyframe][3]
    data = bytearray(video.read_bytes())
    data[start + size // 2 : start + size] = b"\xff" * (size - size // 2)
    video.write_bytes(data)
    assert 2 in [each["episode"] for each in json.loads(label(dataset, "--json", status=1).stdout)["broken"]]


def test_with_every_episode_broken_there_is_no_table(dataset, label, output):
    video_of(dataset, CAMERA).write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert "3 of 3 episodes have no labels" in label(dataset, status=1).stderr
    assert not list(output.parent.glob("*.parquet"))


@pytest.mark.parametrize(
    ("damage", "flags", "cause"),
    [
        (info(features={"a.top": {"dtype": "video"}, "a.wrist": {"dtype": "image"}}), [], "--camera: a.top, a.wrist."),
        (info(), ["--camera", "side"], f"'side'. Choose with --camera: {CAMERA}."),
        (info(features={}), [], "no camera"),
        (info(features={CAMERA: {"dtype": "video", "info": {"is_depth_map": True}}}), [], "colour"),
        (info(features={CAMERA: {"dtype": "image", "video_info": {"video.is_depth_map": True}}}), [], "colour"),
        (info(codebase_version="v1.6"), [], "v1.6"),
        (info(fps=0), [], "fps"),
        (info(video_path="../outside.mp4"), [], "inside the dataset"),
        (info(video_path="{nothing}"), [], "template"),
        (lambda root: (root / "meta/info.json").unlink(), [], "no meta/info.json"),
        (lambda root: (root / "meta/info.json").write_text("{"), [], "meta/info.json cannot be read"),
        (lambda root: (root / LISTING).write_text("text"), [], "file-000.parquet cannot be read"),
        (lambda root: (root / "meta/tasks.parquet").unlink(), [], "meta/tasks.parquet is missing"),
        (listing(2, episode_index=1), [], "twice"),
        (info(), ["--episodes", "1-999999999"], "no episode 3"),
        (info(), ["--revision", "main"], "is a folder"),
        (info(), ["--context", "1"], "context"),
        (info(), ["--model", "other"], "Choose from tiny"),
    ],
)
def test_a_run_that_cannot_start_says_why(damage, flags, cause, dataset, label, output):
    damage(dataset)
    assert cause in label(dataset, *flags, status=1).stderr
    assert not output.exists()


@pytest.mark.parametrize("flags", [["--episodes", "2-1"], ["--episodes", ""], ["--ray"], ["--workers", 2]])
def test_a_malformed_command(flags, three, label):
    assert flags[0] in label(three, *flags, status=2).stderr


def test_no_file_of_the_users_is_replaced(dataset, label, output, server):
    for path in (dataset / DATA, dataset / "data/chunk-000/new.parquet"):
        assert "dataset's own files" in run(dataset, "--url", server.url, "--output", path, "--restart").stderr
    output.write_text("mine")
    assert "--restart" in label(dataset, status=1).stderr
    assert output.read_text() == "mine"
    label(dataset, "--restart")
    assert Table.read(output).metadata["complete"]


def test_a_failed_start_does_not_claim_the_output(dataset, label, output):
    label(dataset, "--model", "other", status=1)
    output.write_text("mine")
    assert "--restart" in label(dataset, status=1).stderr
