"""A dataset by its hub id, from a stand-in for the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from benchmarks.synthetic.dataset import CAMERA
from tests.datasets.layouts import Table, episodes_of
from tests.support.server import headway

COMMIT = "c0ffee" + "0" * 34


def test_only_the_chosen_camera_is_fetched(three, server, tmp_path):
    files = {path.relative_to(three).as_posix(): path.read_bytes() for path in three.rglob("*") if path.is_file()}
    needed, fetched = set(files), set()
    files["videos/observation.images.wrist/chunk-000/file-000.mp4"] = b"another camera"
    etags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
    tree = [{"type": "file", "path": name, "size": len(data), "oid": etags[name]} for name, data in files.items()]
    about = {"id": "lab/cups", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            name = unquote(urlsplit(self.path).path).partition(f"/datasets/lab/cups/resolve/{COMMIT}/")[2]
            body = files[name] if name else json.dumps(tree if "/tree/" in self.path else about).encode()
            self.send_response(200)
            self.send_header("content-length", len(body))
            self.send_header("x-repo-commit", COMMIT)
            self.send_header("etag", etags.get(name, "none"))
            self.end_headers()
            if self.command == "GET":
                fetched.add(name)
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        variables |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "NO_PROXY": "*"}
        done = headway(tmp_path, "label", "lab/cups", "--url", server.url, **variables)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    assert f"--dataset.revision={COMMIT}" in done.stdout
    assert fetched - {""} == needed
    table = Table.read(tmp_path / "cups_progress.parquet")
    assert (table.metadata["dataset"], table.metadata["dataset_revision"]) == ("lab/cups", COMMIT)
    table.assert_is_what_the_server_gives(server, episodes_of(three, CAMERA))
