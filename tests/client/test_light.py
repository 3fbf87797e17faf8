"""What a robot installs: the client and `headway score --url`, with no torch and no PyAV."""

import subprocess
import sys
from pathlib import Path

import pytest

import headway
from benchmarks.launch import environment
from headway.config.models import ASSETS

SERVER_ONLY = ["torch", "av", "transformers", "fastapi", "matplotlib", "safetensors", "huggingface_hub"]
USE = """
import sys
import numpy as np
from headway import Client
from headway.cli import main

url, video = sys.argv[1:]
with Client(url) as client, client.stream("a") as stream:
    frame = np.zeros((64, 64, 3), np.uint8)
    assert abs(stream.push(frame).progress - client.progress([frame], "a", mode="prefix").progress[0]) < 1e-5
main(["score", video, "--task", "a", "--url", url, "--max-pixels", "4096"])
"""


def python(folder, *arguments, program=sys.executable):
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_client_works_without_the_servers_packages(server, tmp_path):
    script = f"import sys; sys.modules.update(dict.fromkeys({SERVER_ONLY}))\n{USE}"
    assert "Success rate" in python(tmp_path, "-c", script, server.url, ASSETS / "example.mp4")


def test_help_lists_every_command_without_the_servers_packages(tmp_path):
    script = f"import sys; sys.modules.update(dict.fromkeys({SERVER_ONLY}))\nfrom headway.cli import main; main()"
    assert {"checkpoint", "golden", "label", "score", "serve"} <= set(python(tmp_path, "-c", script, "--help").split())


@pytest.mark.slow
def test_the_base_install_works_and_has_no_torch(server, tmp_path):
    python(tmp_path, "-m", "venv", "venv")
    fresh = tmp_path / "venv/bin/python"
    python(tmp_path, "-m", "pip", "install", Path(__file__).parents[2], program=fresh)
    installed = python(tmp_path, "-m", "pip", "freeze", program=fresh).lower().split()
    assert not {line.partition("==")[0] for line in installed} & set(SERVER_ONLY)
    assert "checkpoint" in python(tmp_path, "--help", program=fresh.with_name("headway"))
    assert "Success rate" in python(tmp_path, "-c", USE, server.url, ASSETS / "example.mp4", program=fresh)


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import headway", {"numpy", "pydantic", "httpx"}),
        ("import headway.media.worker", {"httpx", "websockets", "torch"}),
        ("from headway.cli import main; main(['score', '-h'], standalone_mode=False)", {"numpy", "httpx", "rich"}),
    ],
)
def test_imports_stay_light(tmp_path, statement, absent):
    assert not absent & set(python(tmp_path, "-c", f"{statement}\nimport sys; print(*sys.modules)").split())


def test_every_error_is_exported_and_in_the_one_tree():
    errors = {name: kind for name, kind in vars(headway.errors).items() if isinstance(kind, type)}
    assert all(
        issubclass(kind, headway.HeadwayError) and name in headway.errors.__doc__ for name, kind in errors.items()
    )
    assert set(headway.__all__) == {*errors, *headway.client.__all__}
    assert all(getattr(headway, name) for name in headway.__all__)
