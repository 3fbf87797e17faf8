"""Real `headway` processes."""

import io
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml

from benchmarks.launch import COMMAND, Running, environment, launched


def write_models(folder, models):
    """Write models.yaml. `models` maps each name to its keys, of which `family` defaults to robometer."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = {
        name: {"family": "robometer", "device": "cpu"}
        | {k: str(v) if isinstance(v, Path) else v for k, v in keys.items()}
        for name, keys in models.items()
    }
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": entries}, sort_keys=False))
    return folder / "models.yaml"


def headway(folder, *arguments, **variables):
    """Run a command in `folder`, with its cache there."""
    command, env = [*COMMAND, *map(str, arguments)], environment(folder, **variables)
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class Server(Running):
    def post(self, source=None, route="/progress", goal=None, **fields):
        """`source` is an array, or the path or bytes of a video. `goal` is the path or bytes of an image."""
        files = {name: (None, str(value)) for name, value in fields.items()}
        if isinstance(source, np.ndarray):
            files["frames"] = ("frames.npy", npy(source))
            source = None
        for name, upload in {"video": source, "goal": goal}.items():
            if upload is not None:
                files[name] = ("upload", upload.read_bytes() if isinstance(upload, Path) else upload)
        return self.http.post(route, files=files)

    def progress(self, source, **fields):
        reply = self.post(source, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()


@contextmanager
def serve(folder, models=None, *flags, command=COMMAND, wait=True, **variables):
    """Run `headway serve` in `folder` on a free port. With no `models`, it uses the models.yaml that it finds."""
    folder.mkdir(parents=True, exist_ok=True)
    if models:
        write_models(folder, models)
    with launched(folder, *flags, command=command, **variables) as running:
        server = Server(**vars(running))
        if wait:
            server.settle()
        yield server


def problem(reply, status, code=None):
    """Check that a reply is the given error, and return its detail."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    body = reply.json()
    assert body["code"] == (code or body["code"]), body
    assert "progress" not in body
    return body["detail"]
