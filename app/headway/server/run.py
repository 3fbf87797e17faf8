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
from headway.server.logs import configure_logs, is_text
from headway.server.refusals import Refusals
from headway.server.state import State
from headway.tasks import running

log = logging.getLogger(__name__)
KEEP_ALIVE_SECONDS = 75
"""Longer than proxies keep an idle connection, so that they never reuse one as it closes."""
CONNECTION_SECONDS = 300
"""A busy connection is then closed after an answer, so that its client may reach a replica that has come since."""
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


async def _announce(state: State, url: str) -> None:
    await state.started.wait()
    log.info("Listening on %s", url)
    engine, keyed = state.engine, state.settings.api_key is not None
    await engine.settled()
    # Each full collection would otherwise walk all of torch and transformers, and hold up every request meanwhile.
    gc.collect()
    gc.freeze()
    if failed := [name for name, served in engine.models.items() if served.failure]:
        log.error("Out of service: %s. Their requests and %s/health answer 503.", ", ".join(failed), url)
    if engine.served(None).failure:
        return
    example = example_request(engine, url, keyed)
    if is_text(state.settings.log_format):
        print(f"\nHeadway is ready. Try:\n\n{example}\n", flush=True)
    else:
        log.info("Headway is ready", extra={"fields": {"try": example}})


def _configure(state: State) -> uvicorn.Config:
    settings = state.settings
    return uvicorn.Config(
        Refusals(create_app(state), settings.upload_idle_seconds),
        http=cast(Any, partial(connections.Http, settings.upload_idle_seconds)),
        ws=connections.WebSocket,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        limit_connection_max_age=CONNECTION_SECONDS,
        timeout_lame_duck=cast(int, settings.drain_seconds),
        timeout_graceful_shutdown=cast(int, settings.shutdown_seconds),
        ws_max_size=settings.max_frame_bytes,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # A pong can wait behind held-back frames; idle streams have their own limit.
    )


async def _supervise(server: uvicorn.Server, state: State) -> None:
    """Stop the server if its worker fails, and tell the routes how far a shutdown has come."""
    while not (server.should_exit or state.engine.fault):  # noqa: ASYNC110 (neither has an event)
        await asyncio.sleep(0.05)
    config = server.config
    if fault := state.engine.fault:
        log.critical("%s Exiting.", fault)
        config.timeout_lame_duck, config.timeout_graceful_shutdown = FAULT_SECONDS, 0
    server.should_exit, state.draining, state.failed = True, not fault, bool(fault)
    drain, finish = config.timeout_lame_duck, config.timeout_graceful_shutdown
    log.info("Shutting down: accepting for %g s more, then finishing within %g s", drain, finish)
    await asyncio.sleep(drain)
    state.closing.set()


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
    state = State(engine, settings)
    server = uvicorn.Server(_configure(state))
    for number in (signal.SIGINT, signal.SIGTERM):
        # Uvicorn raises the signal again once it has stopped, and a stop that was asked for is a success.
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))

    async def run() -> int:
        async with running([_announce(state, _url(listener)), _supervise(server, state)]):
            await server.serve([listener])
        if not engine.join(0):  # A normal exit would wait for, or crash in, the download or step that is under way.
            os._exit(state.failed)
        return int(state.failed)

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        return runner.run(run())
