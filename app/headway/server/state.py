"""What the routes of one server share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from headway.config.settings import ServerSettings
from headway.engine.service import Engine
from headway.server.metrics import Metrics


@dataclass
class State:
    settings: ServerSettings
    engine: Engine
    metrics: Metrics
    streams: int = 0


async def _state(connection: HTTPConnection) -> State:
    return connection.app.state.headway


Shared = Annotated[State, Depends(_state)]
