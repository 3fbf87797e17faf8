import resource
import sys
from contextlib import contextmanager

import pytest

from tests.production.rig import FAULTY, MB, memory
from tests.support.server import serve

TIGHT = {
    "max-upload-bytes": 8 * MB,
    "max-inflight-bytes": 12 * MB,
    "max-requests": 6,
    "max-parts": 30,
    "max-text-bytes": 20_000,
    "max-json-depth": 8,
    "max-source-pixels": 320 * 320,
    "max-scored-frames": 40,
    "max-task-chars": 300,
    "max-decode-seconds": 3,
    "max-queued-tokens": 3000,
    "max-streams": 2,
    "max-stream-frames": 20,
    "max-stream-bytes": MB,
    "upload-idle-seconds": 1.5,
    "stream-idle-seconds": 2,
    "allowed-hosts": "Lab.Example.com, other.example.com",
}


@pytest.fixture(scope="session")
def start(tmp_path_factory, generated):
    """Starts a server of `tiny` that obeys faulty.py's orders. They share a cache, as replicas do."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    cache = str(tmp_path_factory.mktemp("cache"))

    @contextmanager
    def starting(*flags, **keywords):
        folder, models = tmp_path_factory.mktemp("production"), {"tiny": {"source": generated()}}
        keywords = {"command": FAULTY, "HEADWAY_CACHE_DIR": cache, "TMPDIR": str(folder)} | keywords
        with serve(folder, models, "--golden-interval", 3600, *flags, **keywords) as running:
            assert "wait" in keywords or running.http.get("/health").is_success, running.log.read_text()
            yield running

    return starting


@pytest.fixture(scope="session")
def tight(start):
    """A server with small limits, and a cap on its memory."""
    with start(*(f"--{name}={value}" for name, value in TIGHT.items())) as running:
        cap = memory(running.process, "VmData") + 1000 * MB
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield running
