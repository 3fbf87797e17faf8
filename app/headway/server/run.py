"""The server process."""

import asyncio
import gc
import logging
import os
import resource
import shlex
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from headway.config.models import ASSETS, read_models
from headway.config.settings import ServerSettings
from headway.engine.golden import DEFAULT_TASK
from headway.engine.service import Engine
from headway.errors import ConfigError
from headway.server import connections
from headway.server.access import check_exposure
from headway.server.app import create_app
from headway.server.logs import configure_logs
from headway.server.state import State

log = logging.getLogger(__name__)
KEEP_ALIVE_SECONDS = 75
"""Longer than proxies keep an idle connection, so that they never reuse one as it closes."""
FAULT_SECONDS = 2
"""How long a server whose worker has failed goes on saying so."""


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.") from None
    if sys.platform == "linux":  # A client that stops reading would otherwise keep its connection for ever.
        milliseconds = int(min(1000 * settings.stream_idle_seconds, 2**31 - 1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def example_request(engine: Engine, url: str, keyed: bool) -> str:
    fields = {"task": f"task={DEFAULT_TASK}", "goal": f"goal=@{ASSETS / 'example-goal.png'}"}
    parts = [f"video=@{ASSETS / 'example.mp4'}", *(fields[need] for need in engine.served(None).kind.needs)]
    key = ' -H "Authorization: Bearer $HEADWAY_API_KEY"' if keyed else ""
    return f"curl{key} {' '.join(f'-F {shlex.quote(part)}' for part in parts)} {shlex.quote(url)}/progress"


async def _announce(server: uvicorn.Server, engine: Engine, url: str, keyed: bool) -> None:
    while not server.started:  # noqa: ASYNC110 (uvicorn has no event for it)
        await asyncio.sleep(0.01)
    log.info("Listening on %s", url)
    await engine.settled()
    # Each full collection would otherwise walk all of torch and transformers, and hold up every request meanwhile.
    gc.collect()
    gc.freeze()
    if engine.served(None).failure:
        log.error("The default model is out of service, so its requests and %s/health answer 503.", url)
    else:
        print(f"\nHeadway is ready. Try:\n\n{example_request(engine, url, keyed)}\n", flush=True)


class _Server(uvicorn.Server):
    """Stops in order on a signal, and by itself once its worker has failed."""

    def __init__(self, state: State) -> None:
        settings = state.settings
        config = uvicorn.Config(
            create_app(state),
            http=cast(Any, partial(connections.Http, settings.upload_idle_seconds)),
            ws=connections.WebSocket,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=cast(int, settings.drain_seconds),
            timeout_graceful_shutdown=cast(int, settings.shutdown_seconds),
            ws_max_size=settings.max_frame_bytes,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # A pong can wait behind held-back frames; idle streams have their own limit.
        )
        super().__init__(config)
        self.state, self.failed = state, False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again at the end: a stop that was asked for is a success."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self.state.draining = True

    async def on_tick(self, counter: int) -> bool:
        if fault := self.state.engine.fault:
            log.critical("%s Exiting.", fault)
            self.should_exit = self.failed = True
            self.config.timeout_lame_duck, self.config.timeout_graceful_shutdown = FAULT_SECONDS, 0
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        drain, finish = self.config.timeout_lame_duck, self.config.timeout_graceful_shutdown
        log.info("Shutting down: accepting for %g s more, then finishing within %g s", drain, finish)
        asyncio.get_running_loop().call_later(drain, self.state.closing.set)
        await super().shutdown(sockets)


def _tune_process() -> None:
    # The worker retakes the interpreter's lock after each torch call, and by default would wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    with suppress(ValueError):  # Many systems start at 1,024 open files. macOS refuses its own ceiling.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        os.environ.setdefault("OTEL_SERVICE_NAME", "headway")


def serve(settings: ServerSettings) -> int:
    """Serve until told to stop, or until the worker fails. Returns the exit code."""
    configure_logs(settings.log_format)
    check_exposure(settings)
    _tune_process()
    engine, listener = Engine(read_models(settings.config), settings), _listen(settings)
    server = _Server(State(engine, settings))

    async def run() -> int:
        announcing = asyncio.create_task(_announce(server, engine, _url(listener), settings.api_key is not None))
        await server.serve([listener])
        announcing.cancel()
        code = int(server.failed or not server.started)
        if not engine.join(0):
            os._exit(code)  # A normal exit would wait for, or crash in, the download or step that is under way.
        return code

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        return runner.run(run())
