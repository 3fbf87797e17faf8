"""A real `headway serve` process, for the benchmark and the tests."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")
COMMAND = [sys.executable, "-m", "headway"]


def environment(folder: Path, **extra: str) -> dict[str, str]:
    """This process's variables without its Headway settings, and with the cache in `folder`."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("HEADWAY_")}
    return own | {"HEADWAY_CACHE_DIR": str(folder / "cache")} | extra


def until(condition: Callable[[], T | None], seconds: float = 600) -> T:
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


@dataclass
class Running:
    url: str
    process: subprocess.Popen[bytes]
    http: httpx.Client
    log: Path

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        samples = (
            x for family in text_string_to_metric_families(self.http.get("/metrics").text) for x in family.samples
        )
        return sum(x.value for x in samples if x.name == name and labels.items() <= x.labels.items())

    def settle(self) -> None:
        """Wait until no model is loading."""
        until(lambda: all(x["state"] != "loading" for x in self.http.get("/health").json()["models"].values()))


@contextmanager
def launched(folder: Path, *flags: object, command: Sequence[str] = COMMAND, **variables: str) -> Iterator[Running]:
    """A server that listens on a free port, with the models.yaml that it finds from `folder`."""
    log = folder / f"server-{time.monotonic_ns()}.log"
    line, env = [*command, "serve", "--port", "0", *map(str, flags)], environment(folder, **variables)
    with log.open("w") as output:
        process = subprocess.Popen(line, cwd=folder, env=env, stdout=output, stderr=output)

    def address() -> re.Match[str] | None:
        assert process.poll() is None, log.read_text()
        return re.search(r"Listening on (http://[\w.:\[\]]+)", log.read_text())

    try:
        url = until(address)[1]
        with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
            yield Running(url, process, http, log)
    finally:
        process.kill()
        process.wait()
