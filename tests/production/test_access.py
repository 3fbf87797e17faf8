"""Keys, other sites' pages, and what logs, metrics and traces give away."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from websockets.exceptions import InvalidStatus

from tests.production import rig
from tests.production.rig import CLIP, TASK, close_code, heard, post, stream, until
from tests.support.server import headway, npy, problem

KEY = "correct-horse-battery"
SIGNED = {"authorization": f"Bearer {KEY}"}
OPEN = {"/health", "/health/live", "/metrics"}


@pytest.fixture(scope="module")
def collector():
    """Receives OTLP over HTTP."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.exports.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *message):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.exports = []
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield listening
        listening.shutdown()


@pytest.fixture(scope="module")
def keyed(start, collector):
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}", "NO_PROXY": "127.0.0.1"}
    with start(HEADWAY_API_KEY=f"{KEY}\n", OTEL_BSP_SCHEDULE_DELAY="50", **tracing) as running:
        yield running


def score(server, headers, task=TASK):
    return post(server, headers=headers, task=task, frames=npy(CLIP))


def guarded(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths.keys() - OPEN for method in paths[path]]
    assert len(routes) >= 7
    return routes


@pytest.mark.parametrize("sent", [None, "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", f"Basic {KEY}", "Bearer é"])
def test_every_route_but_the_probes_needs_the_key(keyed, sent):
    for method, path in guarded(keyed):
        reply = keyed.http.request(method, path, headers={"authorization": sent.encode()} if sent else {})
        problem(reply, 401, "unauthorized")
        assert reply.headers["www-authenticate"] == "Bearer"
    with stream(keyed, additional_headers={"authorization": sent} if sent else {}) as refused:
        assert (heard(refused)["code"], close_code(refused)) == ("unauthorized", 1008)


def test_the_key_opens_them_from_anywhere(keyed):
    assert score(keyed, SIGNED | {"host": "any.example.net"}).status_code == 200
    with stream(keyed, additional_headers=SIGNED) as opened:
        assert heard(opened)["ready"]


def test_no_upload_is_read_without_the_key(keyed):
    with rig.begin_upload(keyed, 10**6) as unsent:
        problem(rig.answer(unsent), 401)


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
def test_a_client_that_sends_all_before_it_reads_still_hears_why(keyed, connection):
    """urllib and nginx send `Connection: close`, on which uvicorn hangs up as soon as it has answered."""
    with closing(HTTPConnection(keyed.url.removeprefix("http://"))) as client:
        client.request("POST", "/progress", bytes(20 * rig.MB), {"connection": connection})
        assert client.getresponse().status == 401


def test_probes_and_pages_are_open_and_show_no_paths(keyed, generated):
    for path in (*OPEN, "/", "/docs"):
        reply = keyed.http.get(path)
        assert reply.status_code == 200
        assert str(generated().parent) not in reply.text


def test_a_public_address_needs_a_key(tmp_path):
    refused = headway(tmp_path, "serve", "--host", "0.0.0.0", "--port", 0)
    assert (refused.returncode, "--api-key" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"origin": "https://evil.example"}, "cross_origin"),
        ({"origin": "null"}, "cross_origin"),
        ({"origin": "http://localhost:3000", "host": "localhost:8000", "sec-fetch-site": "same-site"}, "cross_origin"),
        ({"origin": "http://lab.example.com.evil.example"}, "cross_origin"),
        ({"origin": "http://rebound.example:8000", "host": "rebound.example:8000"}, "unknown_host"),
        ({"origin": "http://x.example", "host": "x.example", "x-forwarded-host": "localhost"}, "unknown_host"),
        ({"host": "rebound.example:8000"}, "unknown_host"),
        ({"host": "127.0.0.1.rebound.example"}, "unknown_host"),
    ],
)
def test_another_sites_page_cannot_use_a_keyless_server(tight, headers, code):
    for method, path in guarded(tight):
        assert "--allowed-hosts" in problem(tight.http.request(method, path, headers=headers), 403, code)
    if "origin" in headers:
        host = headers.get("host", "localhost")
        with pytest.raises(InvalidStatus) as refused, rig.dial(tight) as connection:
            rig.connect(f"ws://{host}/stream", sock=connection, origin=headers["origin"])
        assert refused.value.response.status_code == 403
        assert line_of(tight, refused.value.response)["code"] == code


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:8000", "host": "localhost:8000"},
        {"origin": "http://[::1]:8000", "host": "[::1]:8000"},
        {"origin": "http://192.168.1.4", "host": "192.168.1.4"},
        {"origin": "http://gpu-box.local", "host": "gpu-box.local"},
        {"host": "headway:8000"},
        {"origin": "https://tls.example.net", "host": "tls.example.net"},
        {"origin": "https://rewritten.example.net", "sec-fetch-site": "same-origin"},
        {"origin": "http://forwarded.example.net", "x-forwarded-host": "forwarded.example.net"},
        {"origin": "http://lab.example.com:8080", "host": "lab.example.com"},
        {"origin": "http://other.example.com"},
    ],
)
def test_its_own_page_can_also_behind_a_proxy(tight, headers):
    assert score(tight, headers).status_code == 200


def test_no_auth_takes_any_name_from_robots_but_not_from_pages(start):
    with start("--no-auth", "--log-format", "text", wait=False) as server:
        name = {"host": "headway.example.net"}
        assert server.http.get("/models", headers=name).status_code == 200
        problem(score(server, name | {"origin": "http://headway.example.net"}), 403, "unknown_host")
        until(lambda: " INFO request method=GET route=/models status=200 " in server.log.read_text())


def test_there_is_no_cors(keyed):
    asking = {"origin": "https://evil.example", "access-control-request-method": "POST"}
    for reply in (keyed.http.options("/progress", headers=asking), keyed.http.get("/health", headers=asking)):
        assert not [name for name in reply.headers if name.startswith("access-control")]


def line_of(server, reply):
    identity = reply.headers["x-request-id"]
    (line,) = until(lambda: [each for each in rig.logged(server) if each.get("request_id") == identity])
    return line


def test_logs_carry_a_request_id_and_nothing_that_was_sent(keyed):
    good = score(keyed, SIGNED | {"x-request-id": "robot-7.episode-3"}, "private errand")
    wanted = {"request_id": "robot-7.episode-3", "method": "POST", "route": "/progress", "status": 200}
    assert wanted.items() <= line_of(keyed, good).items()
    bad = keyed.http.get(f"/models?key={KEY}", headers={"authorization": "Bearer private", "x-request-id": '"private'})
    assert {"status": 401, "code": "unauthorized"}.items() <= line_of(keyed, bad).items()
    with stream(keyed, additional_headers={"x-request-id": "a-stream"}) as refused:
        wanted = {"method": "WS", "route": "/stream", "status": 401}
        assert wanted.items() <= line_of(keyed, refused.response).items()
    stray = keyed.http.get("/private%0A")
    assert line_of(keyed, stray)["route"] == "other"
    problem(post(keyed, headers=SIGNED, model="private", frames=npy(CLIP)), 404)
    for text in (keyed.log.read_text(), keyed.http.get("/metrics").text):
        assert not [secret for secret in (KEY, "private", "NUMPY") if secret in text]


def test_every_line_of_a_json_log_is_json(keyed):
    until(lambda: "Headway is ready" in keyed.log.read_text())
    lines = list(map(json.loads, keyed.log.read_text().splitlines()))
    assert [line["try"].split()[0] for line in lines if "try" in line] == ["curl"]


def test_traces_go_out_over_otlp(keyed, collector):
    trace = "0af7651916cd43dd8448eb211c80319c"
    mistaken = "1" * 32
    keyed.http.get(f"/models?key={KEY}", headers={"traceparent": f"00-{mistaken}-b7ad6b7169203331-01"})
    assert KEY.encode() not in until(
        lambda: next((x for _, x in collector.exports if bytes.fromhex(mistaken) in x), None)
    )
    reply = score(keyed, SIGNED | {"traceparent": f"00-{trace}-b7ad6b7169203331-01"}, "unspoken errand")
    path, body = until(lambda: next((each for each in collector.exports if bytes.fromhex(trace) in each[1]), None))
    (exported,) = ExportTraceServiceRequest.FromString(body).resource_spans
    (span,) = [span for scope in exported.scope_spans for span in scope.spans if span.trace_id.hex() == trace]
    facts = {fact.key: fact.value for fact in (*span.attributes, *exported.resource.attributes)}
    assert (path, span.name, facts["service.name"].string_value) == ("/v1/traces", "POST /progress", "headway")
    assert facts["headway.request_id"].string_value == reply.headers["x-request-id"]
    assert facts["headway.forward_ms"].double_value == reply.json()["timings"]["forward_ms"]
    assert not [secret for secret in (KEY, "unspoken") if secret.encode() in body]
