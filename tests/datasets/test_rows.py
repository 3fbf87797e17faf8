"""Each row is what `POST /progress` gives on that episode's frames, whatever the layout."""

import json
import shlex
import shutil
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from benchmarks.synthetic.dataset import CAMERA, write_dataset
from benchmarks.synthetic.video import pan, write_video
from headway.config.settings import MediaLimits
from headway.datasets import videos
from headway.datasets.clips import Cutter
from headway.datasets.lerobot import read_dataset
from headway.datasets.location import Location
from headway.media.container import open_stream
from tests.datasets.layouts import DATA, LEROBOTS, LISTING, Table, convert, decoded, edit, episodes_of, video_of
from tests.media.cards import read_card

FRONT = "observation.images.front"


@pytest.fixture(params=["generated", "lerobots"])
def source(request, three):
    return (
        (three, CAMERA) if request.param == "generated" else (request.getfixturevalue("shared") / "lerobot-v3", FRONT)
    )


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_v3_video(source, label, output, server):
    root, camera = source
    before = contents(root)
    done = label(root, "--camera", camera)
    table, episodes = Table.read(output), episodes_of(root, camera)
    assert episodes[1][0] == "open the drawer" != episodes[0][0]
    table.assert_is_what_the_server_gives(server, episodes)
    assert contents(root) == before

    schema, model = pq.read_schema(output), server.http.get("/models").json()["models"][0]
    assert [f"{field.name} {field.type}" for field in schema] == [
        *("index int64", "episode_index int64", "frame_index int64", "progress_sparse float", "success float")
    ]
    assert schema.metadata[b"reward_model_path"] == b"tiny"
    expected = {"format_version": 1, "revision": model["revision"], "complete": True, "interpolated": False}
    assert expected.items() <= table.metadata.items()
    assert (LEROBOTS | {"camera": camera}).items() <= table.metadata["settings"].items()
    flags = ["--sample_weighting.type=rabc", f"--sample_weighting.progress_path={output}"]
    assert shlex.split(done.stdout.splitlines()[-1]) == flags
    assert "3/3 episodes" in done.stderr and "left" in done.stderr


@pytest.mark.parametrize(("version", "stored"), [("v2.1", "video"), ("v2.1", "JPEG"), ("v3.0", "PNG")])
def test_other_layouts(source, version, stored, label, output, server, tmp_path):
    episodes = convert(*source, tmp_path / "other", version, stored)
    label(tmp_path / "other")
    Table.read(output).assert_is_what_the_server_gives(server, episodes)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "b-adapt=0:scenecut=0:keyint=16"}),
        ("libx264", {"x264-params": "b-adapt=0:scenecut=0:keyint=30:open-gop=1"}),
        ("libx264", {"x264-params": "scenecut=0:keyint=2:intra-refresh=1:bframes=0"}),
        ("libx264", {"x264-params": "scenecut=0:keyint=10:intra-refresh=1"}),
        ("libx265", {"x265-params": "b-adapt=0:scenecut=0:keyint=8:open-gop=1:log-level=none"}),
    ],
)
def test_video_with_reordered_frames_and_far_keyframes(codec, options, label, output, server, tmp_path):
    root = write_dataset(tmp_path / "dataset", 6, 7, (64, 96))
    write_video(video_of(root, CAMERA), pan(42, (64, 96), 0), (64, 96), codec, options)
    label(root)
    Table.read(output).assert_is_what_the_server_gives(server, episodes_of(root, CAMERA))


def clip_frames(root, camera, folder, order=1):
    found = read_dataset(Location.find(str(root), None), camera)
    assert not found.broken
    with closing(Cutter(found.camera, MediaLimits())) as cutter:
        for episode in found.episodes[::order]:
            with (folder / "clip.mp4").open("wb") as clip:
                made = cutter.cut(root, episode, range(episode.length), clip)
            assert made.frames <= episode.length + 1, "only the keyframe before it comes along"
            yield decoded(folder / "clip.mp4")[made.places]


@pytest.mark.parametrize("shift", [0, -0.001, 0.001, 1e-9])
def test_drifting_times_take_no_frame_from_a_neighbour(shift, shared, tmp_path):
    root = shutil.copytree(shared / "lerobot-v3", tmp_path / "drifted", copy_function=shutil.copyfile)
    shutil.copyfile(shared / "videos/av1_three_episodes.mp4", video_of(root, FRONT))

    def drift(rows):
        for row in rows:
            row[f"videos/{FRONT}/from_timestamp"] += shift
            row[f"videos/{FRONT}/to_timestamp"] += shift

    (root / LISTING).parent.chmod(0o755)
    edit(root / LISTING, drift)
    numbers = [list(map(read_card, frames)) for frames in clip_frames(root, "front", tmp_path)]
    assert numbers == [list(range(31)), list(range(31, 78)), list(range(78, 103))]


@pytest.mark.parametrize("order", [1, -1])
def test_episodes_deep_in_a_video_and_in_later_files(order, tmp_path):
    root = write_dataset(tmp_path / "long", 7, 45, (64, 64), per_file=4)
    whole = np.concatenate([decoded(video) for video in sorted(root.rglob("*.mp4"))])
    assert np.array_equal(np.concatenate(list(clip_frames(root, None, tmp_path, order))[::order]), whole)


@pytest.mark.parametrize(("order", "opens"), [(1, 2), (-1, 7)])
def test_intra_refresh_is_decoded_once_from_the_start(order, opens, tmp_path):
    """From one of its keyframes, FFmpeg gives frames with wrong pixels and no error."""
    root, options = write_dataset(tmp_path / "dataset", 8, 13, (96, 192)), "intra-refresh=1:keyint=2:bframes=0"
    frames = [np.roll(frame, 3 * at, 0) for at, frame in enumerate(list(pan(520, (96, 192), 0))[::5])]
    whole = decoded(write_video(video_of(root, CAMERA), frames, (96, 192), "libx264", {"x264-params": options}))
    found, clip = read_dataset(Location.find(str(root), None), None), tmp_path / "clip.mp4"
    with (
        closing(Cutter(found.camera, MediaLimits())) as cutter,
        patch.object(videos, "open_stream", wraps=open_stream) as opened,
    ):
        for episode in found.episodes[::order]:
            with clip.open("wb") as file:
                made = cutter.cut(root, episode, [0, 6, 12], file)
            assert np.array_equal(decoded(clip)[made.places], whole[episode.first :][[0, 6, 12]])
    assert opened.call_count == opens


@pytest.mark.parametrize(("order", "reads"), [(1, 1), (-1, 3)])
def test_a_row_group_is_read_once_for_all_its_episodes(order, reads, three, tmp_path):
    episodes = convert(three, CAMERA, root := tmp_path / "images", "v3.0", "PNG")
    edit(root / DATA, lambda rows: None)
    with patch.object(pq.ParquetFile, "iter_batches", autospec=True, side_effect=pq.ParquetFile.iter_batches) as read:
        found = list(clip_frames(root, None, tmp_path, order))[::order]
    assert np.array_equal(found, [frames for _, frames in episodes]) and read.call_count == reads


def test_rows_that_skip_frames_are_found_by_their_timestamps(dataset, label, output, server):
    episodes, kept = episodes_of(dataset, CAMERA), [2, 3, 4, 8, 9]
    episodes[1] = episodes[1][0], episodes[1][1][kept]

    def trim(rows):
        rows[11:22] = [rows[11 + at] | {"frame_index": place} for place, at in enumerate(kept)]
        for index, row in enumerate(rows):
            row["index"] = index

    edit(dataset / DATA, trim)
    edit(dataset / LISTING, lambda rows: rows[1].update(length=len(kept)))
    label(dataset)
    Table.read(output).assert_is_what_the_server_gives(server, episodes)
    assert "3 of 3 episodes are done" in label(dataset).stderr


def test_each_frame_is_encoded_once(label, server, tmp_path):
    root = write_dataset(tmp_path / "fresh", 3, 10, (64, 64), seed=7)
    before = server.metric("headway_frames_encoded_total")
    label(root)
    assert server.metric("headway_frames_encoded_total") - before == 30


@pytest.mark.parametrize(
    ("flags", "fields", "steps"),
    [(["--fps", 12], LEROBOTS, [0, 3, 6, 10]), (["--mode", "sequence", "--max-frames", 3], {}, [0, 5, 10])],
)
@pytest.mark.parametrize("stored", ["video", "PNG"])
def test_fewer_frames_are_interpolated_and_say_so(flags, fields, steps, stored, three, label, output, server, tmp_path):
    if stored == "PNG":
        convert(three, CAMERA, tmp_path / "images", "v3.0", stored)
    assert "interpolated" in label(three if stored == "video" else tmp_path / "images", *flags).stdout
    table, (task, frames) = Table.read(output), episodes_of(three, CAMERA)[1]
    scored = server.progress(frames[steps], task=task, **fields)["progress"]
    assert table.of(1) == pytest.approx(np.interp(range(11), steps, scored), abs=1e-5)
    assert table.metadata["interpolated"] and table.columns["index"] == list(range(33))


def test_chosen_episodes_are_not_presented_as_the_dataset(three, label, output):
    report = json.loads(label(three, "--episodes", "0, 2-2", "--json").stdout)
    table = Table.read(output)
    assert table.columns["index"] == [*range(11), *range(22, 33)]
    assert (table.metadata["complete"], table.metadata["episodes"]) == (False, [0, 2])
    assert report["trainer_flags"][-1] == "'--dataset.episodes=[0, 2]'"


def test_a_goal_model_takes_one_image_for_one_task(three, label, output, server, tmp_path):
    frames, goal = episodes_of(three, CAMERA)[0][1], tmp_path / "goal.png"
    Image.fromarray(255 - frames[-1]).save(goal)
    assert "Give --goal" in label(three, "--model", "goal", status=1).stderr
    assert "2 tasks" in label(three, "--model", "goal", "--goal", goal, status=1).stderr
    assert "does not read a goal" in label(three, "--goal", goal, "--episodes", 0, status=1).stderr
    label(three, "--model", "goal", "--goal", goal, "--episodes", 0)
    table = Table.read(output)
    assert table.of(0) == pytest.approx(
        server.progress(frames, model="goal", goal=goal, **LEROBOTS)["progress"], abs=1e-5
    )
    assert table.of(0, "success") == [None] * 11
    assert "final progress is under" in output.with_suffix(".html").read_text()
