"""The client against a real server."""

import ast
import asyncio
import io
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import headway
from headway import AsyncClient, Client, MediaError, RequestError, UnknownModel
from headway.config.models import ASSETS
from tests.support.clips import noise
from tests.support.server import npy

TASK, VIDEO, FRAMES = "open the drawer", ASSETS / "example.mp4", noise(5)
SMALL = {"max_pixels": 4096}


def png(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG")
    return file.getvalue()


def assert_same(result, reply):
    """A client's result against the server's own JSON."""
    ours = json.loads(result.model_dump_json())
    for name in reply.keys() - {"timings", "summary", "progress", "success"}:
        assert ours[name] == reply[name], name
    for name in ("progress", "success"):
        assert ours[name] == pytest.approx(reply[name], abs=1e-5)


def test_a_video_gives_the_servers_reply_as_arrays(client, server):
    expected = server.progress(VIDEO, task=TASK, fps=1, **SMALL)
    with VIDEO.open("rb") as file:
        for source in (VIDEO, str(VIDEO), VIDEO.read_bytes(), file, file):
            result = client.progress(source, TASK, fps=1, **SMALL)
            assert_same(result, expected)
    series = result.progress, result.success, result.timestamps, result.frame_indices
    assert [array.dtype.kind for array in series] == list("fffi")
    assert result.summary.final_progress == result.progress[-1]
    assert np.array_equal(pickle.loads(pickle.dumps(result)).progress, result.progress)


def test_every_form_of_the_same_frames_scores_alike(client, server, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(FRAMES))]
    for path, frame in zip(paths, FRAMES, strict=True):
        path.write_bytes(png(frame))
    np.save(tmp_path / "frames.npy", FRAMES)
    images = [Image.fromarray(frame) for frame in FRAMES]
    expected = server.progress(FRAMES, task=TASK)
    for source in (
        FRAMES,
        np.asfortranarray(FRAMES),
        np.moveaxis(np.moveaxis(FRAMES, -1, 1).copy(), 1, -1),
        list(FRAMES),
        tuple(images),
        [image.convert("RGBA") for image in images],
        paths,
        [png(frame) for frame in FRAMES],
        [FRAMES[0], images[1], paths[2], png(FRAMES[3]), FRAMES[4]],
        tmp_path / "frames.npy",
        npy(FRAMES),
    ):
        assert_same(client.progress(source, TASK), expected)
    assert_same(client.progress(FRAMES[..., ::-1], TASK, channels="bgr"), expected)
    for single in (FRAMES[0], images[0]):
        assert_same(client.progress(single, TASK), server.progress(FRAMES[:1], task=TASK))


def test_a_photo_is_upright_however_it_is_passed(client, server):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FRAMES[0])).save(file, "PNG", exif=exif)
    assert_same(client.progress([Image.open(file)], TASK), server.progress(FRAMES[:1], task=TASK))


@pytest.mark.parametrize("options", [{}, {"max_frames": 23}, {"mode": "prefix", "context": 2}])
def test_thinning_before_the_upload_changes_nothing(client, server, options):
    frames = noise(31, 161, 151)  # Larger than one read, with rows that do not divide it.
    expected = server.progress(frames, task=TASK, **options, **SMALL)
    assert expected["thinned"] == ("mode" not in options)
    for source in (frames, npy(frames), [Image.fromarray(frame) for frame in frames]):
        assert_same(client.progress(source, TASK, **options, **SMALL), expected)


def test_frame_indices_may_be_an_array(client, server):
    frames = noise(20)
    expected = server.progress(frames, task=TASK, frame_indices="19,0,7,7")
    assert_same(client.progress(frames, TASK, frame_indices=np.array([19, 0, 7, 7])), expected)


def test_an_array_is_not_copied_to_be_sent(client):
    frames = np.broadcast_to(noise(1, 480, 640), (60, 480, 640, 3))
    client.models()
    tracemalloc.start()
    result = client.progress(frames, TASK, frame_indices=[0, 59], **SMALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.source_frames == 60
    assert peak < frames.nbytes / 10


def test_a_goal_may_be_any_picture(client, server):
    expected = server.progress(FRAMES, model="goal", goal=png(FRAMES[-1]))
    for goal in (FRAMES[-1], png(FRAMES[-1]), Image.fromarray(FRAMES[-1])):
        result = client.progress(FRAMES, model="goal", goal=goal)
        assert result.progress == pytest.approx(expected["progress"], abs=1e-5)
        assert result.success is None


def test_preference(client, server):
    long = noise(20, seed=1)
    files = {"frames_a": npy(long), "video_b": VIDEO.read_bytes()}
    expected = server.http.post("/preference", files=files, data={"task": TASK, "max_frames": 4, **SMALL}).json()
    result = client.preference(long, VIDEO, TASK, max_frames=4, **SMALL)
    assert result.probability_a == pytest.approx(expected["probability_a"], abs=1e-5)
    assert result.model_dump(mode="json", include={"a", "b"}) == {"a": expected["a"], "b": expected["b"]}


def test_models_and_wait_ready(client):
    assert [model.name for model in client.models()] == ["tiny", "odd", "goal"]
    assert (client.wait_ready().name, client.wait_ready(model="goal").needs) == ("tiny", ["goal"])
    with pytest.raises(UnknownModel, match="tiny, odd, goal"):
        client.wait_ready(model="nope")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.moveaxis(FRAMES, -1, 1), "channels-first"),
        (list(np.moveaxis(FRAMES, -1, 1)), "channels-first"),
        (FRAMES / 255, "float64"),
        (np.zeros((2, 64, 64, 4), np.uint8), "RGBA"),
        (FRAMES[..., 0], "grey"),
        (FRAMES[:0], "empty"),
        ([], "empty"),
        ([FRAMES, FRAMES], "5 frames where one"),
        ([*noise(40), FRAMES[0, :32], *noise(40)], "Frame 40 is 32x96"),
        ([Image.new("RGBA", (64, 64))], "transparent"),
        ([Image.new("CMYK", (64, 64))], "CMYK"),
        ("absent.mp4", "absent.mp4: No such file"),
        (ASSETS, "directory"),
        (io.StringIO("text"), "'rb'"),
        (None, "NoneType"),
        (b"These are no pixels.", "video"),
    ],
)
def test_a_bad_source_is_refused_by_name(connect_as, server, source, cause):
    with pytest.raises(MediaError, match=cause):
        connect_as("blocking", server.url).progress(source, TASK)


def test_errors_keep_their_class_and_code(client):
    for options, kind, code in [
        ({"task": TASK, "model": "nope"}, UnknownModel, "unknown_model"),
        ({}, RequestError, "task_required"),
        ({"task": TASK, "fsp": 3}, RequestError, "invalid_field"),
        ({"task": TASK, "fps": 3}, RequestError, "invalid_field"),
    ]:
        with pytest.raises(headway.HeadwayError) as caught:
            client.progress(FRAMES, **options)
        assert (type(caught.value), caught.value.code) == (kind, code)


def test_the_client_knows_every_code_of_a_media_error():
    trees = [ast.parse(path.read_text()) for path in Path(headway.__file__).parent.rglob("*.py")]
    calls = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Call)]
    given = [code for call in calls if getattr(call.func, "id", "") == "MediaError" for code in call.args[1:]]
    codes = {node.value for code in given for node in ast.walk(code) if isinstance(node, ast.Constant)}
    assert codes | {MediaError.code} == MediaError.codes, "List these in MediaError.codes."


def test_the_address_may_be_bare_or_come_from_the_environment(connect, server, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", server.url + "/")
    assert connect(None).models()[0].name == connect(server.url.removeprefix("http://")).models()[0].name == "tiny"


@pytest.mark.parametrize("url", ["ftp://localhost", "http://", "localhost:port", "localhost:99999"])
def test_a_malformed_address_is_refused(url):
    with pytest.raises(headway.ConfigError, match="not a server's address"):
        Client(url)


def test_calls_overlap_and_the_blocking_client_works_inside_a_loop(server):
    clips = [noise(3, seed=seed) for seed in range(6)]

    async def run():
        async with AsyncClient(server.url) as client:
            together = await asyncio.gather(*(client.progress(clip, TASK) for clip in clips))
        with Client(server.url) as blocking:  # As in a notebook.
            return together, [blocking.progress(clip, TASK) for clip in clips]

    for one, other in zip(*asyncio.run(run()), strict=True):
        assert one.progress == pytest.approx(other.progress, abs=1e-5)
