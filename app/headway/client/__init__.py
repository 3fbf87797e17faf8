"""The Python client. It needs no torch and no PyAV.

Its logic is written once, as coroutines (`api`, `stream`) over a `transport`. `blocking` gives them one whose
calls never suspend, so it runs them to their end with no event loop and no thread.
"""

from headway.client.api import AsyncClient
from headway.client.blocking import Client, Stream
from headway.client.replies import Progress
from headway.client.stream import AsyncStream

__all__ = ["AsyncClient", "AsyncStream", "Client", "Progress", "Stream"]
