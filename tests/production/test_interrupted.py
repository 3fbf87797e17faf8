"""A kill part-way through a download, a quantization or a recording leaves nothing that a later start trusts."""

import hashlib
import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.launch import environment
from tests.production.rig import CLIP, FAULTY, TASK, until
from tests.support.server import serve, write_models

COMMIT = "c0ffee" * 6 + "c0ff"


def killed(folder, word, *arguments):
    env = environment(folder, KILL_WRITING=word)
    done = subprocess.run([*FAULTY, *arguments], cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.mark.slow
def test_replicas_share_a_cache_in_which_a_quantization_was_killed(tmp_path, generated):
    packing = {"source": generated(nf4=False), "quantize": "nf4", "quantize_min_weights": 4000}
    write_models(tmp_path, {"tiny": packing})
    killed(tmp_path, "packed", "serve", "--port", "0")
    (draft,) = (tmp_path / "cache/packed").glob("*/")
    assert list(draft.glob("*.safetensors"))
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        replicas = list(pool.map(stack.enter_context, [serve(tmp_path), serve(tmp_path)]))
        first, second = (replica.progress(CLIP, task=TASK) for replica in replicas)
        assert sum("packing as NF4" in replica.log.read_text() for replica in replicas) == 1
    assert (first["progress"], first["quantization"]) == (second["progress"], "nf4")
    (kept,) = (tmp_path / "cache/packed").glob("*/")
    assert kept != draft


def test_a_killed_recording_leaves_the_old_golden_file(tmp_path, generated):
    golden = tmp_path / "vouched.json"
    golden.write_text("as it was")
    write_models(tmp_path, {"tiny": {"source": generated(), "golden": golden}})
    killed(tmp_path, golden.name, "golden", "record")
    assert golden.read_text() == "as it was"


@contextmanager
def hub(folder):
    """Serves a folder as the Hugging Face hub does. Until `whole` is set, the weights stop half way."""
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    digests = {name: hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest() for name, data in files.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            tree = [{"type": "file", "path": each, "size": len(files[each]), "oid": digests[each]} for each in files]
            about = {"id": "lab/tiny", "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            body = files.get(name) or json.dumps(tree if "/tree/" in self.path else about).encode()
            self.send_response(200)
            for header in {"content-length": len(body), "x-repo-commit": COMMIT, "etag": digests.get(name)}.items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            if self.path.endswith(".safetensors") and not listening.whole.is_set():
                self.wfile.write(body[: len(body) // 2])
                listening.stalled.set()
                listening.whole.wait()
            else:
                self.wfile.write(body)

        def log_message(self, *message):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.stalled, listening.whole = threading.Event(), threading.Event()
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield listening
        finally:
            listening.whole.set()
            listening.shutdown()


@pytest.mark.slow
def test_a_killed_download_is_fetched_again(tmp_path, generated, server):
    with hub(generated()) as source:
        address = f"http://127.0.0.1:{source.server_port}"
        variables = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        variables |= {"HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "", "NO_PROXY": "127.0.0.1"}
        with serve(tmp_path, {"tiny": {"source": "lab/tiny"}}, wait=False, **variables) as interrupted:
            until(source.stalled.is_set)
            assert interrupted.http.get("/health/live").is_success
        source.whole.set()
        with serve(tmp_path, **variables) as later:
            reply = later.progress(CLIP, task=TASK)
    assert reply["revision"] == COMMIT
    assert reply["progress"] == pytest.approx(server.progress(CLIP, task=TASK)["progress"], abs=1e-5)
