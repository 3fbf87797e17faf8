"""Tasks that end with the block that started them, and keep nothing alive after it."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def release(error: BaseException) -> None:
    """Drop the variables of the calls that an error has ended. Its traceback still prints.

    They hold clips and temporary files, and often the future that holds the error: a cycle that an idle process keeps.
    """
    traceback.clear_frames(error.__traceback__)
    if error.__context__:
        release(error.__context__)


@asynccontextmanager
async def running(work: Iterable[Awaitable[Any]]) -> AsyncIterator[Sequence[asyncio.Future[Any]]]:
    """A task for each. At the end, those that still run are cancelled and waited for."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, BaseException):
                release(outcome)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """The results, in order. The first failure stops the rest, and is raised as it is."""
    async with running(work) as tasks:
        for done in asyncio.as_completed(tasks):  # `gather` would cancel them too, and so cut their clean-up short.
            await done
        return [task.result() for task in tasks]
