"""The `headway` command. Each public module is one command, and imports torch only once it runs."""

import logging
import pkgutil
from importlib import import_module
from typing import Any

import click

from headway.errors import HeadwayError

COMMANDS = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HeadwayError as error:
            raise click.ClickException(error.detail) from None
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"This command needs {error.name}. Install Headway with its [server] extra. With --url, [label] "
                "or [plot] is enough."
            ) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="headway")
def main() -> None:
    """Tell a robot how far along its task is."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("headway").setLevel(logging.INFO)
