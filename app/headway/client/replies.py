"""What the server sends, as results and as errors."""

from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, ValidationError

from headway.errors import (
    BadReply,
    Forbidden,
    HeadwayError,
    MediaError,
    Overloaded,
    RequestError,
    ScoringError,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownModel,
)
from headway.schema import M, Problem, ProgressReply, explain

_as_list = PlainSerializer(lambda array: array.tolist())
Floats = Annotated[NDArray[np.float64], PlainValidator(partial(np.array, dtype=np.float64)), _as_list]
Indices = Annotated[NDArray[np.int64], PlainValidator(partial(np.array, dtype=np.int64)), _as_list]

_BY_STATUS: dict[int, type[HeadwayError]] = {
    **{kind.status: kind for kind in (Unauthorized, Forbidden, TooLarge, Overloaded, Unavailable)},
    502: Unavailable,  # A proxy says these two while the server behind it restarts.
    504: Unavailable,
}


class Progress(ProgressReply):
    """The reply of `POST /progress`, with its series as arrays of one value for each scored frame."""

    progress: Floats  # type: ignore[assignment]
    success: Floats | None  # type: ignore[assignment]
    log_probability: Floats | None = None  # type: ignore[assignment]
    frame_indices: Indices  # type: ignore[assignment]
    timestamps: Floats | None  # type: ignore[assignment]


def read(kind: type[M], body: str | bytes) -> M:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise BadReply(f"The reply is not one of Headway's ({explain(error)}). Check the URL.") from None


def problem_in(body: str | bytes) -> Problem | None:
    try:
        return Problem.model_validate_json(body)
    except ValidationError:
        return None


def error_of(problem: Problem) -> HeadwayError:
    """The error that the server raised."""
    kind: type[HeadwayError]
    if problem.status in _BY_STATUS:
        kind = _BY_STATUS[problem.status]
    elif problem.status >= 500:
        kind = HeadwayError if problem.code == HeadwayError.code else ScoringError
    elif problem.code == UnknownModel.code:
        kind = UnknownModel
    else:
        kind = MediaError if problem.code in MediaError.codes else RequestError
    error = kind(problem.detail, problem.code)
    error.status = problem.status
    return error


def refusal(url: object, status: int, body: bytes) -> HeadwayError:
    """The error for an HTTP status, whether Headway sent it or a proxy did."""
    if problem := problem_in(body):
        return error_of(problem)
    kind = _BY_STATUS.get(status, BadReply)
    return kind(f"{url} answered {status}, and not as Headway does: {body[:200]!r}. Check the URL and any proxy.")
