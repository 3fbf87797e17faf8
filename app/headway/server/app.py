"""The application: the routes around one engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI

from headway.server import authors, page, preference, progress, status, stream
from headway.server.observe import PROBES, Observe
from headway.server.problems import handle_errors
from headway.server.state import State


def create_app(state: State) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with state.engine as engine:
            engine.decoders.start()
            state.started.set()
            yield

    app = FastAPI(
        title="Headway",
        summary="Tells a robot how far along its task is.",
        version=metadata.version("headway"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        telemetry={
            "auto_configure": True,  # Traces go out only where OTEL_EXPORTER_OTLP_ENDPOINT or its like is set.
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "exclude": lambda scope: scope["path"] in PROBES,
        },
    )
    app.state.headway = state
    for module in (progress, preference, stream, status, authors, page):
        app.include_router(module.router)
    app.include_router(status.guarded)
    handle_errors(app)
    app.add_middleware(Observe, metrics=state.metrics)
    return app
