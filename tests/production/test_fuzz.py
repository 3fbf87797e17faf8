"""Generated and damaged requests get a score or a refusal: never a 500, a crash or a hang."""

import io
import json
import random
import subprocess
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from benchmarks.launch import COMMAND
from tests.media.cards import draw_card
from tests.media.videos import encode
from tests.production import rig
from tests.production.rig import TASK, form, heard, stream
from tests.support.programs import program
from tests.support.server import npy

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
VIDEOS = [
    ("mp4", "libx264"),
    ("mp4", "libx265"),
    ("mp4", "mpeg4"),
    ("matroska", "libx264"),
    ("mpegts", "libx264"),
    ("webm", "libvpx-vp9"),
    ("avi", "mjpeg"),
    ("gif", "gif"),
]
NUMBERS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\1", b"9999", b"-1, "]
SAMPLE = json.dumps({"sample_type": "progress", "trajectory": {"frames": {"__numpy_file__": "f"}, "task": TASK}})


@pytest.mark.parametrize("examples", [10, pytest.param(500, marks=pytest.mark.slow)])
def test_schemathesis(server, tmp_path, examples):
    phases = "examples,fuzzing" if examples < 100 else "examples,coverage,fuzzing"
    options = f"--checks {CHECKS} --phases {phases} --max-examples {examples} --seed 0 --request-timeout 120"
    command = [program("schemathesis"), "run", f"{server.url}/openapi.json", *options.split()]
    done = subprocess.run([*command, "--suppress-health-check=all"], cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout[-600:])
    assert done.returncode == 0, done.stdout


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4, 16])):
        near = min(len(data), chance.choice([128, 1024, len(data)]))  # Headers are at either end.
        at = chance.randint(0, near) if chance.random() < 0.7 else len(data) - chance.randint(0, near)
        size, elsewhere = chance.choice([1, 4, 32, 512]), chance.randint(0, len(data))
        end, new = chance.choice(
            [
                (at + 1, bytes(byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1])),
                (at + 1, chance.randbytes(1)),
                (at + size, chance.randbytes(size)),
                (at + 4, chance.choice(NUMBERS)),
                (at + size, data[elsewhere : elsewhere + size]),
                (at, data[elsewhere : elsewhere + size]),
                (chance.choice([at + size, len(data)]), b""),
            ]
        )
        data[at:end] = new
    return bytes(data)


@pytest.fixture(scope="module")
def originals():
    cards = [draw_card(number, (48, 80)) for number in range(12)]
    frames, images = np.stack(cards[:2]), []
    for kind in ("PNG", "JPEG", "WEBP", "BMP"):
        Image.fromarray(cards[0]).save(file := io.BytesIO(), kind)
        images.append(file.getvalue())
    return {
        "video": [encode(cards, *kind) for kind in VIDEOS],
        "array": [npy(frames), npy(frames[0]), npy(np.asfortranarray(frames)), npy(frames.astype(np.float32))],
        "image": images,
    }


def send(server, originals, seed):
    """The kind of file that this seed damages, and the reply."""
    chance = random.Random(seed)
    kind = chance.choice(["video", "video", "array", "image"])
    sound = chance.choice(originals[kind])
    data, way = mutated(sound, chance), chance.randrange(10)
    field, options = "video" if kind == "video" else "frames", {"task": TASK, "max_frames": 2, "max_pixels": 4096}
    if way == 0:
        content_type, body = form(**options, **{field: sound})
        reply = server.http.post("/progress", content=mutated(body, chance), headers={"content-type": content_type})
        return "form", reply.json()
    if way == 1:
        return kind, rig.post(server, "/preference", **options, **{f"{field}_a": sound, f"{field}_b": data}).json()
    if way == 2 and kind != "video":
        with stream(server, {"max_pixels": 4096}) as opened:
            assert heard(opened)["ready"]
            opened.send(data)
            return kind, heard(opened)
    if way < 6 and kind == "array":
        sample = mutated(SAMPLE.encode(), chance).decode("latin-1") if way == 3 else SAMPLE
        return kind, rig.post(server, "/evaluate_batch_npy", sample_0=sample, f=sound if way == 3 else data).json()
    return kind, rig.post(server, **options, **{field: data}).json()


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_mutations(start, originals, count):
    with start("--max-decode-seconds", 20, command=COMMAND) as server:
        outcomes, faults = Counter(), {}
        for seed in range(count):
            kind, body = send(server, originals, seed)
            outcomes[kind, body.get("status", 200)] += 1
            if body.get("status", 200) not in (200, 413, 422) or body.get("code", "").startswith("decode"):
                faults[seed] = body
        print(sorted(outcomes.items()))
        assert not faults
        assert all(outcomes[kind, status] for kind in originals for status in (200, 422))
        assert server.http.get("/health").is_success
        assert {line["level"] for line in rig.logged(server)} <= {"info", "warning"}
        rig.idle(server)
