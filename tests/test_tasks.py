"""Tasks that end with the block that started them."""

import asyncio

import pytest

from headway.tasks import together


def test_each_task_finishes_its_clean_up_when_all_are_cancelled():
    cleaned = []

    async def work(turns):
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(turns):
                await asyncio.sleep(0)
            cleaned.append(turns)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(together([work(0), work(20)]), 0.01))
    assert cleaned == [0, 20]
