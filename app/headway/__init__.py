"""Headway tells a robot how far along its task is."""

from typing import TYPE_CHECKING

from headway.errors import (
    BadReply,
    CheckpointError,
    ConfigError,
    DatasetError,
    Forbidden,
    HeadwayError,
    HubUnreachable,
    MediaError,
    ModelChanged,
    Overloaded,
    RequestError,
    ScoringError,
    TimedOut,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownModel,
    Unreachable,
)

if TYPE_CHECKING:
    from headway.client import AsyncClient, AsyncStream, Client, Progress, Stream

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "BadReply",
    "CheckpointError",
    "Client",
    "ConfigError",
    "DatasetError",
    "Forbidden",
    "HeadwayError",
    "HubUnreachable",
    "MediaError",
    "ModelChanged",
    "Overloaded",
    "Progress",
    "RequestError",
    "ScoringError",
    "Stream",
    "TimedOut",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnknownModel",
    "Unreachable",
]


def __getattr__(name: str) -> object:
    """The client loads on first use, since every decoder process and `--help` imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'headway' has no attribute {name!r}")
    import headway.client

    return getattr(headway.client, name)


def __dir__() -> list[str]:
    return __all__
