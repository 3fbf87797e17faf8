"""Checkpoints by their hub id, and every way in which the hub or its cache can fail."""

import os
import shutil
import subprocess

import pytest
from huggingface_hub import close_session, constants

from benchmarks.launch import COMMAND, environment
from headway.checkpoint.source import locate
from headway.errors import CheckpointError, HubUnreachable
from tests.support.programs import program
from tests.toolbox.hub import COMMIT, NAME, Hub
from tests.toolbox.writers import full_disk


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def hub(generated, cache, monkeypatch):
    hub = Hub(generated())
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client's pauses between its own attempts.
    close_session()
    yield hub
    close_session()
    hub.close()


def refusal(toolbox, where=NAME):
    """The class and the text, which are the same for a download and for a look at the headers."""
    with pytest.raises(CheckpointError) as fetched:
        locate(where)
    with pytest.raises(CheckpointError) as inspected:
        toolbox.text("inspect", where)
    assert fetched.type is inspected.type
    return fetched.type, fetched.value.detail


def test_headers_are_read_without_the_weights(toolbox, generated, hub, cache):
    for options in ([], ["--list", "--layer", 1]):
        assert toolbox.json("inspect", NAME, *options) == toolbox.json("inspect", generated(), *options)
    assert toolbox.json("diff", f"{NAME}@{COMMIT}", "--skeleton")["ok"]
    assert hub.sent < len(hub.files["model.safetensors"]) / 5
    assert not cache.exists()


@pytest.mark.parametrize("options", [("--layer", 1), ("--rows", 3)])
def test_values_are_never_read_from_an_outline(toolbox, generated, hub, options):
    assert toolbox.json("inspect", NAME, *options) == toolbox.json("inspect", generated(), *options)


def test_a_cache_at_a_relative_path(toolbox, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "cache")
    before = toolbox.json("inspect", NAME)
    locate(NAME)
    assert toolbox.json("inspect", NAME) == before


def test_a_mirror_that_ignores_ranges(toolbox, bf16, hub):
    hub.ranges = False
    assert f"hf download {NAME}" in toolbox.error("inspect", NAME)
    locate(NAME)
    assert toolbox.json("inspect", NAME)["ok"]
    hub.files = {path.name: path.read_bytes() for path in bf16.iterdir()}
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert toolbox.json("inspect", NAME) == toolbox.json("inspect", bf16)


def test_a_repository_without_sound_safetensors(toolbox, hub):
    whole = hub.files.pop("model.safetensors")
    hub.files["model.gguf"] = whole
    assert "GGUF files and subfolders are not fetched" in toolbox.error("inspect", NAME)
    for damaged in (whole[:-1], b"\xff" * 100, b""):
        hub.files["model.safetensors"] = damaged
        assert "truncated" in toolbox.error("inspect", NAME)


@pytest.mark.parametrize(
    ("where", "fault", "cause"),
    [
        ("lab/other", None, "no such repository"),
        (f"{NAME}@v9", None, "no such branch"),
        (NAME, (401, "GatedRepo"), "it is gated"),
        (NAME, (403, "GatedRepo"), "it is gated"),
        (NAME, (403, ""), "access was refused"),
    ],
)
def test_a_refusal_names_its_cause_and_is_final(toolbox, hub, where, fault, cause):
    hub.fault, hub.fault_at = fault, "/resolve/"  # A gated repository shows its list of files to all.
    kind, detail = refusal(toolbox, where)
    assert kind is CheckpointError
    assert cause in detail


@pytest.mark.parametrize(
    ("fault", "at"),
    [
        *(((status, ""), at) for status in (429, 503) for at in ("/", ".safetensors")),
        ("stall", "/"),
        ("cut", ".safetensors"),
        ("short", ".safetensors"),
    ],
)
def test_a_failure_that_may_pass_says_so_and_spoils_nothing(toolbox, generated, hub, monkeypatch, fault, at):
    hub.fault, hub.fault_at = fault, at
    with monkeypatch.context() as patch:
        if fault == "stall":
            patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05)
        assert refusal(toolbox)[0] is HubUnreachable
    hub.fault = None
    assert toolbox.json("diff", NAME, generated())["ok"]


@pytest.mark.parametrize("offline", [False, True])
def test_without_the_hub_only_a_whole_cached_copy_is_used(toolbox, hub, monkeypatch, offline):
    folder = locate(NAME).folder
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    hub.close()
    assert locate(NAME).commit == locate(NAME, COMMIT).commit == COMMIT
    assert toolbox.json("inspect", NAME)["ok"]
    (folder / "model.safetensors").unlink()
    for where in (NAME, f"{NAME}@{COMMIT}", "lab/other"):
        kind, detail = refusal(toolbox, where)
        assert (kind, "HF_HUB_OFFLINE" in detail) == (CheckpointError if offline else HubUnreachable, offline)


def test_a_full_disk_is_named_and_leaves_no_part(hub, cache):
    with pytest.raises(CheckpointError, match=r"cannot write to .*HF_HUB_CACHE") as caught, full_disk():
        locate(NAME)
    assert caught.type is CheckpointError
    assert not list(cache.rglob("*.incomplete"))


def test_a_read_only_cache_serves_what_it_has(generated, hub, cache, tmp_path):
    def diff():
        subprocess.run(["chmod", "-R", "a-w", cache], check=True)
        as_a_user = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (
            os.geteuid() == 0
        )
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "HF_HOME": str(tmp_path / "home")}
        env = environment(tmp_path, **variables, HF_HUB_OFFLINE="0", HF_TOKEN="")
        command = [*as_a_user, *COMMAND, "checkpoint", "diff", NAME, generated()]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        subprocess.run(["chmod", "-R", "u+w", cache], check=True)
        return done

    cache.mkdir()
    assert "Permission denied. HF_HUB_CACHE" in diff().stderr
    locate(NAME)
    assert diff().returncode == 0
