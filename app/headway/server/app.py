"""The application: the routes around one engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI

from headway.config.settings import ServerSettings
from headway.engine.service import Engine
from headway.server import page, preference, progress, status, stream
from headway.server.metrics import CountRequests, Metrics
from headway.server.problems import handle_errors
from headway.server.state import State


def create_app(engine: Engine, settings: ServerSettings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with engine:
            engine.decoders.start()
            yield

    app = FastAPI(
        title="Headway",
        summary="Tells a robot how far along its task is.",
        version=metadata.version("headway"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.headway = state = State(settings, engine, Metrics(engine))
    for module in (progress, preference, stream, status, page):
        app.include_router(module.router)
    handle_errors(app)
    app.add_middleware(CountRequests, metrics=state.metrics)
    return app
