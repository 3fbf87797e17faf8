"""The web page at `/` and the API's reference at `/docs`. Neither loads anything from another host."""

from pathlib import Path

import fastapi_swagger
from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

from headway.config.models import ASSETS
from headway.engine.golden import DEFAULT_TASK

STATIC = Path(__file__).parent / "static"
SWAGGER = Path(fastapi_swagger.__file__).parent / "resources"
FILES = {path.name: path for path in (*STATIC.iterdir(), *SWAGGER.glob("swagger-ui*"), *ASSETS.glob("example*"))}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

router = APIRouter(include_in_schema=False)


def _send(name: str, policy: str = POLICY) -> FileResponse:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
    return FileResponse(FILES[name], headers=headers)


@router.get("/")
async def page() -> FileResponse:
    # With Trusted Types, the browser refuses every way of turning a string into markup.
    return _send("index.html", f"{POLICY}; require-trusted-types-for 'script'")


@router.get("/docs")
async def docs() -> FileResponse:
    return _send("docs.html")


@router.get("/page/example.json")
async def example() -> dict[str, str]:
    return {"task": DEFAULT_TASK, "video": "example.mp4", "goal": "example-goal.png"}


@router.get("/page/{name}")
async def file(name: str) -> FileResponse:
    if name not in FILES:
        raise HTTPException(404)
    return _send(name)
