"""What the routes of one server share."""

import asyncio
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from headway.config.settings import ServerSettings
from headway.engine.service import Engine
from headway.server.admission import Admission
from headway.server.metrics import Metrics


class State:
    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self.engine, self.settings = engine, settings
        self.admission = Admission(settings)
        self.metrics = Metrics(engine, self.admission)
        self.started = asyncio.Event()
        """The engine has begun to load its models."""
        self.draining = False
        """The server has been told to stop. It is not ready, and still serves whoever comes."""
        self.failed = False
        """It is stopping by itself, since a worker is dead or stuck."""
        self.closing = asyncio.Event()
        """Draining is over, and streams should move elsewhere."""


async def _state(connection: HTTPConnection) -> State:
    return connection.app.state.headway


Shared = Annotated[State, Depends(_state)]
