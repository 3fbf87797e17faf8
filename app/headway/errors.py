"""Every error that Headway raises on purpose.

    HeadwayError
    ├── ConfigError          models.yaml, a setting or a golden file is wrong
    ├── CheckpointError      weights cannot be found, read or installed
    │   └── HubUnreachable      the hub failed in a way that may pass, so it is worth asking again
    ├── DatasetError         a dataset, or one episode of it, cannot be read
    ├── RequestError    422  the request cannot be scored as it stands
    │   ├── MediaError     422  a video, array or image cannot be read
    │   ├── TooLarge       413  an upload is past a limit
    │   ├── UnknownModel   404
    │   ├── Unauthorized   401
    │   └── Forbidden      403
    ├── Overloaded      429  try again later
    ├── Unavailable     503  the model is loading, failed to load or fails its golden check
    │   └── Unreachable         the client cannot connect, or lost its connection
    ├── ScoringError    500  the model ran and gave no usable score
    ├── TimedOut             the client gave up waiting
    ├── ModelChanged         a server's weights changed during a stream or a run
    └── BadReply             what answered the client is not Headway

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


class HubUnreachable(CheckpointError):
    code = "hub_unreachable"


class DatasetError(HeadwayError):
    code = "bad_dataset"


class RequestError(HeadwayError):
    status = 422
    code = "invalid_request"


class MediaError(RequestError):
    code = "bad_media"
    codes = frozenset(
        {
            "animated_image",
            "bad_aspect_ratio",
            "bad_dtype",
            "bad_media",
            "bad_shape",
            "damaged",
            "decode_timeout",
            "decoder_crashed",
            "empty",
            "no_video_stream",
            "not_a_video",
            "not_an_image",
            "references_other_files",
            "transparent_image",
            "truncated",
            "unequal_frame_sizes",
            "unreadable_file",
            "unsupported_codec",
            "unsupported_colour",
            "unsupported_rotation",
        }
    )
    """Every code that it is raised with. They are how a client tells it from any other 422."""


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

    @property
    def is_requests_own(self) -> bool:
        """Whether the model is still serving other requests."""
        return self.code == "out_of_memory"


class Unreachable(Unavailable):
    code = "unreachable"


class ScoringError(HeadwayError):
    code = "scoring_failed"


class TimedOut(HeadwayError):
    status = 504
    code = "timed_out"


class ModelChanged(HeadwayError):
    status = 409
    code = "model_changed"


class BadReply(HeadwayError):
    status = 502
    code = "bad_reply"
