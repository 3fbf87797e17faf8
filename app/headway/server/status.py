"""What is served, and whether it is well. These read the last verdict, and never run a model."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from headway.errors import Unavailable
from headway.schema import ModelList, Readiness
from headway.server.access import guarded_router
from headway.server.problems import HEADERS, MEDIA_TYPE, documented, problem
from headway.server.state import Shared

router = APIRouter()
guarded = guarded_router()


@router.get("/health", response_model=Readiness, responses=documented(503))
async def health(state: Shared) -> Readiness | Response:
    """Readiness: 200 while every model passes its golden check and no shutdown has begun. The 503 has `models` too."""
    report = state.engine.health()
    if state.draining:
        error = Unavailable("The server is shutting down.", "shutting_down")
    elif faults := [f"{name}: {model.detail}" for name, model in report.models.items() if model.state != "ready"]:
        error = Unavailable("\n".join(faults), "not_ready")
    else:
        devices = len({served.device for served in state.engine.models.values()})
        return Readiness(**dict(report), available_gpus=devices, total_gpus=devices)
    body = report.model_dump() | {"ready": False} | problem(error).model_dump()
    return JSONResponse(body, 503, HEADERS[503], MEDIA_TYPE)


@router.get("/health/live", responses=documented(503))
async def live(state: Shared) -> dict[str, str]:
    """Liveness: fails only for a dead or stuck worker."""
    if fault := state.engine.fault:
        raise Unavailable(fault, "worker_stopped")
    return {"status": "alive"}


@guarded.get("/models")
async def models(state: Shared) -> ModelList:
    return state.engine.listing()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(state: Shared) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
