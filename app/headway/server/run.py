"""The server process."""

import asyncio
import logging
import os
import shlex
import socket
import sys

import uvicorn

from headway.config.models import ASSETS, read_models
from headway.config.settings import ServerSettings
from headway.engine.golden import DEFAULT_TASK
from headway.engine.service import Engine
from headway.errors import ConfigError
from headway.server.access import check_exposure
from headway.server.app import create_app

log = logging.getLogger(__name__)


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.") from None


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
    if engine.served(None).failure:
        log.error("The default model is out of service, so its requests and %s/health answer 503.", url)
    else:
        print(f"\nHeadway is ready. Try:\n\n{example_request(engine, url, keyed)}\n", flush=True)


def serve(settings: ServerSettings) -> None:
    check_exposure(settings)
    engine, listener = Engine(read_models(settings.config), settings), _listen(settings)
    config = uvicorn.Config(
        create_app(engine, settings),
        log_config=None,
        log_level="warning",
        access_log=False,
        ws_max_size=3 * settings.max_source_pixels + 2**20,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # A pong can wait behind frames that are held back; idle streams have their own limit.
    )
    server = uvicorn.Server(config)

    async def run() -> None:
        announcing = asyncio.create_task(_announce(server, engine, _url(listener), settings.api_key is not None))
        await server.serve([listener])
        announcing.cancel()

    # The worker retakes the interpreter's lock after each torch call, and by default would wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    try:
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(run())
    finally:
        if not engine.join(0):
            os._exit(1)  # A normal exit would wait for, or crash in, the download or step that is under way.
