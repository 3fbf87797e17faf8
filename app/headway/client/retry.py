"""When to try again."""

import logging
import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from headway.errors import HeadwayError, Overloaded, Unavailable, Unreachable

log = logging.getLogger(__name__)
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
NEVER_REACHED_SECONDS = 3.0
"""An address that has never answered is more often wrong than restarting."""


def _asked(retry_after: str) -> float:
    """Retry-After is a number of seconds, or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0


class Backoff:
    """The pauses of one call, which end `seconds` after its first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause = seconds, FIRST_PAUSE
        self._began: float | None = None
        self._logged, self._own_failures = "", 0

    def after(self, error: HeadwayError, reached: bool, retry_after: str = "") -> float:
        """Seconds to wait before the next attempt. Raises `error` if there should be none."""
        if not isinstance(error, Overloaded | Unavailable):
            raise error
        if isinstance(error, Unavailable) and error.is_requests_own:
            self._own_failures += 1  # Another program may have held the memory. A second time, it is the request.
            if self._own_failures > 1:
                raise error
        self._began = self._began or time.monotonic()
        patient = reached or not isinstance(error, Unreachable)
        seconds = self._seconds if patient else min(self._seconds, NEVER_REACHED_SECONDS)
        pause = max(0.0, _asked(retry_after)) + self._pause * random.uniform(0.5, 1)
        if time.monotonic() + pause > self._began + seconds:
            raise error
        if patient and error.code != self._logged:
            self._logged = error.code
            log.warning("Retrying for up to %g s: %s", seconds, error.detail)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return pause
