"""Work that waits for the device."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass

from headway.models.prompt import Floats, Prompt

LIVE_WEIGHT = 16
"""A stream's claim on the device, in other clients. Below that share its frames go first, and past it others do."""


@dataclass(eq=False)
class Ticket:
    """One client's request or stream: the unit that the device is shared between."""

    salt: bytes = b""
    """Goes into every cache key. A new one bypasses the caches."""
    alone: bool = False
    """Whether its steps must hold nobody else's work."""
    live: bool = False
    """Whether a robot waits on each answer, as on a stream."""
    due: float = 0.0
    """When its latest prompt should finish, on the scheduler's clock."""
    queue_seconds: float = 0.0
    forward_seconds: float = 0.0

    @property
    def weight(self) -> int:
        return LIVE_WEIGHT if self.live else 1


class Job:
    def __init__(self, prompts: Sequence[Prompt], tokens: Sequence[int], ticket: Ticket, epoch: bytes = b"") -> None:
        self.prompts, self.tokens, self.ticket = prompts, tokens, ticket
        self.salt, self.alone = epoch + ticket.salt, ticket.alone
        self.future: Future[list[list[Floats]]] = Future()
        self.results: list[list[Floats]] = []
        self.waiting_tokens = sum(tokens)
        self._submitted = time.perf_counter()
        self._started: float | None = None

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()
            self.ticket.queue_seconds += self._started - self._submitted

    def deliver(self, readouts: list[Floats]) -> None:
        """The result of the next prompt."""
        self.waiting_tokens -= self.tokens[len(self.results)]
        self.results.append(readouts)
        if len(self.results) == len(self.prompts):
            self.ticket.forward_seconds += time.perf_counter() - (self._started or self._submitted)
            with suppress(InvalidStateError):  # Its client has gone.
                self.future.set_result(self.results)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


@dataclass
class Counters:
    steps: int = 0
    frames_encoded: int = 0
    tokens_computed: int = 0
    tokens_reused: int = 0
    frames_scored: int = 0
