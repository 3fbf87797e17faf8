"""No model serves unless it reproduces its golden series."""

import json
import shutil
import signal
import sys

import pytest

from benchmarks.launch import until
from headway.config.models import ASSETS
from tests.support.checkpoints import changed
from tests.support.clips import noise
from tests.support.server import headway, problem, serve, write_models

LAYER = "model.language_model.layers.1.mlp.down_proj.weight"


def swap_heads(tensors):
    for name in [name for name in tensors if name.startswith("success_head")]:
        other = name.replace("success", "preference")
        tensors[name], tensors[other] = tensors[other], tensors[name]


FAULTS = {
    "packed-bytes": lambda tensors: tensors[LAYER].bitwise_xor_(0x11),
    "swapped-head": swap_heads,
    "text-rotary": lambda tensors: tensors["model.language_model.rotary_emb.inv_freq"].zero_(),
    "vision-rotary": lambda tensors: tensors["model.visual.rotary_pos_emb.inv_freq"].zero_(),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, generated):
    folder = tmp_path_factory.mktemp("recorded")
    write_models(folder, {"good": {"source": generated(), "golden": "series/good.json"}})
    done = headway(folder, "golden", "record")
    assert done.returncode == 0, done.stderr
    return folder / "series/good.json"


@pytest.fixture(scope="module")
def checked(tmp_path_factory, generated, recorded):
    folder = tmp_path_factory.mktemp("checked")
    models = {"good": {"source": generated(), "golden": recorded}}
    for name, fault in FAULTS.items():
        models[name] = {"source": changed(generated(), folder / name, fault), "golden": recorded}
    models["unrecorded-rotary"] = {"source": folder / "text-rotary"}

    def edited(name, **changes):
        (folder / f"{name}.json").write_text(json.dumps(json.loads(recorded.read_text()) | changes))
        models[name] = {"source": generated(), "golden": f"{name}.json"}

    original = json.loads(recorded.read_text())
    edited("near", progress=[value + 0.01 for value in original["progress"]])
    edited("near-elsewhere", progress=[value + 0.01 for value in original["progress"]], environment={"device": "other"})
    edited("far-elsewhere", progress=[value + 0.04 for value in original["progress"]], environment={"device": "other"})
    edited("logits", logits=[[1.01 * value for value in row] for row in original["logits"]])
    edited("future", version=2)
    models["absent"] = {"source": generated(), "golden": "absent.json"}
    with serve(folder, models) as running:
        yield running


def state(server, name):
    return server.http.get("/health").json()["models"][name]


@pytest.mark.parametrize("name", FAULTS)
def test_a_changed_checkpoint_fails_its_recorded_golden(checked, name):
    assert f"{name}: The golden check failed" in problem(checked.http.get("/health"), 503)
    detail = problem(checked.post(noise(2), task="x", model=name), 503, "golden_failed")
    assert "past the tolerance of 0.001" in detail
    assert "not those that were recorded" in detail
    assert state(checked, name)["golden"]["error"] > 0.01
    assert checked.metric("headway_golden_passed", model=name) == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("near", "progress at frame"),
        ("far-elsewhere", "past the tolerance of 0.03"),
        ("logits", "logits at frame"),
        ("unrecorded-rotary", "from the reference path"),
        ("future", "version is 2"),
        ("absent", "headway golden record"),
    ],
)
def test_other_failures_say_why(checked, name, cause):
    assert cause in problem(checked.post(noise(2), task="x", model=name), 503)


@pytest.mark.parametrize(("name", "tolerance"), [("good", 1e-3), ("near-elsewhere", 0.03)])
def test_the_others_keep_serving(checked, name, tolerance):
    golden = state(checked, name)["golden"]
    assert (golden["passed"], golden["kind"], golden["tolerance"]) == (True, "recorded", tolerance)
    assert checked.progress(noise(2), task="x", model=name)["model"] == name
    assert checked.http.get("/health/live").status_code == 200


DECAYING = f"""
import signal
from headway.cli import main
from headway.engine import startup

load, models = startup.load, []
startup.load = lambda *arguments: models.append(load(*arguments)) or models[0]

def flip(*_):
    models[0].weights["{LAYER}"].stored[""].bitwise_xor_(0x11)

signal.signal(signal.SIGUSR1, flip)
main()
"""


def test_a_fault_that_appears_while_serving(tmp_path, generated, recorded):
    models, command = {"good": {"source": generated(), "golden": recorded}}, [sys.executable, "-c", DECAYING]
    with serve(tmp_path, models, "--golden-interval", 0.05, command=command) as server:
        wanted = server.progress(noise(2), task="x")["progress"]
        server.process.send_signal(signal.SIGUSR1)
        until(lambda: server.post(noise(3), task="x").status_code == 503)  # Caches a wrong third frame meanwhile.
        assert "past the tolerance" in problem(server.http.get("/health"), 503)
        problem(server.post(noise(2), task="x"), 503, "golden_failed")
        server.process.send_signal(signal.SIGUSR1)
        until(lambda: server.http.get("/health").status_code == 200)
        before = server.metric("headway_tokens_reused_total")
        assert server.progress(noise(3), task="x")["progress"][:2] == pytest.approx(wanted, abs=1e-5)
        assert server.metric("headway_tokens_reused_total") == before


def test_record_and_check_with_a_clip_of_ones_own(tmp_path, generated, dinov2):
    models = {
        "tiny": {"source": generated(), "golden": "tiny.json"},
        "goal": {"family": "goal", "source": dinov2, "golden": "goal.json"},
    }
    write_models(tmp_path, models)
    video = shutil.copy(ASSETS / "example.mp4", tmp_path)
    done = headway(tmp_path, "golden", "record", "--video", video, "--task", "tidy up", "--json")
    assert done.returncode == 0, done.stderr
    stored = json.loads((tmp_path / "tiny.json").read_text())
    assert (stored["case"]["task"], len(stored["progress"])) == ("tidy up", 8)
    (tmp_path / "example.mp4").unlink()
    (tmp_path / "tiny.json").write_text(json.dumps(stored | {"success": stored["success"][::-1]}))
    done = headway(tmp_path, "golden", "check", "--json")
    reports = json.loads(done.stdout)["models"]
    assert (done.returncode, reports["tiny"]["ok"], reports["goal"]["ok"]) == (1, False, True)


def test_a_model_that_disagrees_with_the_reference_is_not_recorded(tmp_path, generated):
    write_models(
        tmp_path, {"bad": {"source": changed(generated(), tmp_path / "bad", FAULTS["text-rotary"]), "golden": "g.json"}}
    )
    (tmp_path / "g.json").write_text("old")
    done = headway(tmp_path, "golden", "record")
    assert (done.returncode, (tmp_path / "g.json").read_text()) == (1, "old")
    assert "from the reference path" in done.stdout
