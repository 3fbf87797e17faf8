"""A server that starts while the hub is down."""

from contextlib import closing

import pytest

from benchmarks.launch import until
from tests.support.clips import noise
from tests.support.server import headway, problem, serve, write_models
from tests.toolbox.hub import COMMIT, NAME, Hub


@pytest.fixture
def hub(generated):
    with closing(Hub(generated())) as hub:
        hub.fault = (503, "")
        yield hub


def variables(hub, folder):
    return {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub"), "no_proxy": "*"}


def test_a_server_waits_for_the_hub_to_come_back(hub, tmp_path):
    with serve(tmp_path, {"tune": {"source": NAME}}, wait=False, **variables(hub, tmp_path)) as server:
        until(lambda: "ask the hub again" in server.log.read_text(), 120)
        problem(server.post(noise(2), task="x"), 503, "model_loading")
        hub.fault = None
        server.settle()
        assert server.progress(noise(2), task="x")["revision"] == COMMIT


def test_a_command_does_not_wait(hub, tmp_path):
    write_models(tmp_path, {"tune": {"source": NAME}})
    done = headway(tmp_path, "golden", "check", **variables(hub, tmp_path))
    assert done.returncode == 1
    assert "status 503" in done.stdout
    assert "ask the hub again" not in done.stderr
