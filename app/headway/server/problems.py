"""Every error as `application/problem+json`."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from headway.errors import HeadwayError
from headway.schema import Problem
from headway.tasks import release

MEDIA_TYPE = "application/problem+json"
CLIENT_GONE = 499
OUTCOME = "headway.problem"
"""Where a connection's scope keeps the problem that ended it."""
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


def problem(error: Exception) -> Problem:
    if isinstance(error, HeadwayError):
        status, code, detail = error.status, error.code, error.detail
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, f"{error.detail}. /docs lists the routes."
        code = HTTPStatus(status).name.lower()
    else:
        status, code, detail = 500, HeadwayError.code, "The server failed on this request. Its log has the cause."
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def conclude(connection: HTTPConnection, error: Exception) -> Problem:
    """The problem that ends a request or a stream."""
    release(error)
    told = connection.scope[OUTCOME] = problem(error)
    return told


async def respond(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_GONE)
    body = conclude(connection, error)
    headers = getattr(error, "headers", None) or HEADERS.get(body.status)
    return Response(body.model_dump_json(), body.status, headers, MEDIA_TYPE)


def handle_errors(app: FastAPI) -> None:
    for kind in (HeadwayError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, respond)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """OpenAPI's description of a route's errors."""
    return {status: {"content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}} for status in statuses}
