"""Real `headway` processes."""

import io
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import yaml

HEADWAY = [sys.executable, "-m", "headway"]


def environment(folder, **extra):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HEADWAY_")}
    return own | {"HEADWAY_CACHE_DIR": str(folder / "cache")} | extra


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
    command, env = [*HEADWAY, *map(str, arguments)], environment(folder, **variables)
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def until(condition, seconds=600):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    http: httpx.Client
    log: Path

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

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        samples = [
            s for family in text_string_to_metric_families(self.http.get("/metrics").text) for s in family.samples
        ]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def settle(self):
        """Wait until no model is loading."""
        until(lambda: all(m["state"] != "loading" for m in self.http.get("/health").json()["models"].values()))


@contextmanager
def serve(folder, models=None, *flags, command=HEADWAY, wait=True, **variables):
    """Run `headway serve` in `folder` on a free port. With no `models`, it uses the models.yaml that it finds."""
    folder.mkdir(parents=True, exist_ok=True)
    if models:
        write_models(folder, models)
    log = folder / f"server-{time.monotonic_ns()}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "serve", "--port", "0", *map(str, flags)],
            cwd=folder,
            env=environment(folder, **variables),
            stdout=output,
            stderr=output,
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"Listening on (http://[\w.:\[\]]+)", log.read_text())

    try:
        url = until(address)[1]
        with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
            server = Server(url, process, http, log)
            if wait:
                server.settle()
            yield server
    finally:
        process.kill()
        process.wait()


def problem(reply, status, code=None):
    """Check that a reply is the given error, and return its detail."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    body = reply.json()
    assert body["code"] == (code or body["code"]), body
    assert "progress" not in body
    return body["detail"]
