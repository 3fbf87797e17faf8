"""Every error that Headway raises on purpose.

    HeadwayError
    ├── ConfigError          models.yaml, a setting or a golden file is wrong
    ├── CheckpointError      weights cannot be found, read or installed
    ├── RequestError    422  the request cannot be scored as it stands
    │   ├── MediaError     422  a video, array or image cannot be read
    │   ├── TooLarge       413  an upload is past a limit
    │   ├── UnknownModel   404
    │   ├── Unauthorized   401
    │   └── Forbidden      403
    ├── Overloaded      429  try again later
    ├── Unavailable     503  the model is loading, failed to load or fails its golden check
    └── ScoringError    500  the model ran and gave no usable score

`code` is stable, for programs. `detail` names the cause and the way out, for people.
"""


class HeadwayError(Exception):
    status = 500
    code = "internal_error"

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        if code is not None:
            self.code = code


class ConfigError(HeadwayError):
    code = "bad_config"


class CheckpointError(HeadwayError):
    code = "bad_checkpoint"


class RequestError(HeadwayError):
    status = 422
    code = "invalid_request"


class MediaError(RequestError):
    code = "bad_media"


class TooLarge(RequestError):
    status = 413
    code = "too_large"


class UnknownModel(RequestError):
    status = 404
    code = "unknown_model"


class Unauthorized(RequestError):
    status = 401
    code = "unauthorized"


class Forbidden(RequestError):
    status = 403
    code = "forbidden"


class Overloaded(HeadwayError):
    status = 429
    code = "overloaded"


class Unavailable(HeadwayError):
    status = 503
    code = "unavailable"


class ScoringError(HeadwayError):
    code = "scoring_failed"
