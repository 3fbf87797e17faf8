"""headway serve."""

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
    from headway.server.run import serve

    sys.exit(serve(settings))
