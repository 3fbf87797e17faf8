"""What is served, and whether it is well. These read the last verdict, and never run a model."""

from fastapi import APIRouter, Depends, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from headway.errors import Unavailable
from headway.schema import Health, ModelList
from headway.server.access import authorize
from headway.server.problems import MEDIA_TYPE, documented, problem
from headway.server.state import Shared

router = APIRouter()


@router.get("/health", response_model=Health, responses=documented(503))
async def health(state: Shared) -> Health | Response:
    """Readiness: 200 while every model passes its golden check. The 503 has `models` too."""
    report = state.engine.health()
    faults = [f"{name}: {model.detail}" for name, model in report.models.items() if model.state != "ready"]
    if not faults:
        return report
    body = report.model_dump() | problem(Unavailable("\n".join(faults), "not_ready")).model_dump()
    return JSONResponse(body, 503, media_type=MEDIA_TYPE)


@router.get("/health/live", responses=documented(503))
async def live(state: Shared) -> dict[str, str]:
    """Liveness: fails only for a dead or stuck worker."""
    if fault := state.engine.fault:
        raise Unavailable(fault, "worker_stopped")
    return {"status": "alive"}


@router.get("/models", dependencies=[Depends(authorize)], responses=documented(401))
async def models(state: Shared) -> ModelList:
    return state.engine.listing()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(state: Shared) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
