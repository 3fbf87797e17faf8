import asyncio
import inspect

import pytest

from headway import AsyncClient, Client
from headway.client import AsyncStream


class Driven:
    """An AsyncClient or its stream behind blocking calls, so that one test covers both kinds of client."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)

        def call(*arguments, **keywords):
            result = member(*arguments, **keywords)
            if inspect.iscoroutine(result):
                return self._runner.run(result)
            return Driven(result, self._runner) if isinstance(result, AsyncStream) else result

        return call if callable(member) else member

    def __enter__(self):
        self._runner.run(self._target.__aenter__())
        return self

    def __exit__(self, *error):
        self._runner.run(self._target.__aexit__(*error))


@pytest.fixture
def connect_as(monkeypatch):
    """Gives a client of a kind, which is closed after the test."""
    monkeypatch.delenv("HEADWAY_API_KEY", raising=False)
    clients = []
    with asyncio.Runner() as runner:

        def make(kind, url, *arguments, **keywords):
            client = (AsyncClient if kind == "asyncio" else Client)(url, *arguments, **keywords)
            clients.append(Driven(client, runner) if kind == "asyncio" else client)
            return clients[-1]

        yield make
        for client in clients:
            client.close()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, connect_as):
    return lambda *arguments, **keywords: connect_as(request.param, *arguments, **keywords)


@pytest.fixture
def client(connect, server):
    return connect(server.url)
