"""A dataset by its hub id, from a stand-in for the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from benchmarks.synthetic.dataset import CAMERA
from tests.datasets.layouts import Table, episodes_of
from tests.support.server import headway

COMMIT = "c0ffee" + "0" * 34
VIDEO, WRIST = (f"videos/{camera}/chunk-000/file-000.mp4" for camera in (CAMERA, "observation.images.wrist"))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        name = unquote(urlsplit(self.path).path).partition(f"/datasets/lab/cups/resolve/{COMMIT}/")[2]
        etags = {name: hashlib.sha1(data).hexdigest() for name, data in hub.files.items()}
        tree = [{"type": "file", "path": name, "size": len(hub.files[name]), "oid": etags[name]} for name in etags]
        about = {"id": "lab/cups", "sha": COMMIT, "siblings": [{"rfilename": name} for name in etags]}
        body = hub.files.get(name, b"") if name else json.dumps(tree if "/tree/" in self.path else about).encode()
        status, code = hub.refusals.get(name, (404, "EntryNotFound") if name and name not in etags else (200, ""))
        self.send_response(status)
        headers = {"content-length": len(body), "x-repo-commit": COMMIT, "etag": etags.get(name), "x-error-code": code}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            hub.fetched.append(name)
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def hub(three, server, tmp_path):
    def label(*arguments, offline=False, status=0):
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        variables |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": str(int(offline))}
        done = headway(tmp_path, "label", *arguments, "--url", server.url, HF_TOKEN="", NO_PROXY="*", **variables)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.files = {p.relative_to(three).as_posix(): p.read_bytes() for p in three.rglob("*") if p.is_file()}
        hub.files[WRIST] = b"another camera"
        hub.fetched, hub.refusals, hub.label = [], {}, label
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()


def test_only_the_chosen_camera_is_fetched_and_only_once(hub, three, server, tmp_path):
    hub.refusals[VIDEO] = 403, "GatedRepo"
    assert "gated" in hub.label("lab/cups", status=1)
    assert "HF_HUB_OFFLINE" in hub.label("lab/cups", offline=True, status=1)
    hub.refusals.clear()
    assert f"--dataset.revision={COMMIT}" in hub.label("lab/cups@v3.0")
    assert sorted(filter(None, hub.fetched)) == sorted(hub.files.keys() - {WRIST})
    table = Table.read(tmp_path / "cups_progress.parquet")
    assert (table.metadata["dataset"], table.metadata["dataset_revision"]) == ("lab/cups", COMMIT)
    table.assert_is_what_the_server_gives(server, episodes_of(three, CAMERA))
    assert "3 of 3 episodes are done" in hub.label("lab/cups", offline=True)


def test_a_file_that_the_hub_lacks_breaks_its_episodes(hub):
    del hub.files[VIDEO]
    assert f"Episode 2: {VIDEO} is missing" in hub.label("lab/cups", status=1)
