"""A stand-in for the Hugging Face hub, with one repository and ways to fail."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME, COMMIT = "lab/tune", "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.ended = f"http://127.0.0.1:{self.server_port}", threading.Event()
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.sent, self.ranges = 0, True
        self.fault, self.fault_at = None, "/"
        """A status and its error code, "stall", "cut" or "short", for each path that contains `fault_at`."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up once it has read enough."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", fault=None, **headers):
        get = self.command == "GET"
        self.send_response(status)
        if not (get and fault == "short"):
            self.send_header("content-length", len(body))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if get and fault != "cut":
            self.server.sent += len(body)
            self.wfile.write(body[:-1] if fault else body)

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        fault = hub.fault if hub.fault_at in path else None
        if fault == "stall":
            return hub.ended.wait()
        if isinstance(fault, tuple):
            return self.reply(fault[0], x_error_code=fault[1])
        if f"/{NAME}/" not in f"{path}/":
            return self.reply(404, x_error_code="RepoNotFound")
        if path.partition("/revision/")[2] not in ("", "main", COMMIT):
            return self.reply(404, x_error_code="RevisionNotFound")
        if name := path.partition(f"/resolve/{COMMIT}/")[2]:
            return self.file(hub.files[name], fault)
        files = [{"type": "file", "path": x, "size": len(y), "oid": x} for x, y in hub.files.items()]
        about = files if "/tree/" in path else {"id": NAME, "sha": COMMIT}
        return self.reply(200, json.dumps(about).encode())

    def file(self, data, fault):
        headers = {"etag": hashlib.sha1(data).hexdigest(), "x_repo_commit": COMMIT}
        if not (self.server.ranges and (span := self.headers["range"])):
            return self.reply(200, data, fault, **headers)
        first, last = (int(x or len(data) - 1) for x in span.removeprefix("bytes=").split("-"))
        return self.reply(206, data[first : last + 1], fault, content_range=f"bytes {first}-{last}/{len(data)}")

    do_HEAD = do_GET
