"""headway serve."""

import os
import signal
import sys

import click

from headway.cli._options import settings_options
from headway.config.settings import ServerSettings


@click.command()
@settings_options(ServerSettings)
def serve(settings: ServerSettings) -> None:
    """Serve the models of models.yaml over HTTP.

    Each flag is also a variable: --api-key is HEADWAY_API_KEY.
    """
    # A container's first process ignores a signal that it does not handle, and the imports take seconds.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from headway.server.run import serve

    sys.exit(serve(settings))
