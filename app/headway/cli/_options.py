"""Flags that commands share, and flags and `HEADWAY_*` variables made from the fields of a settings class."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource
from pydantic import BaseModel, ValidationError

from headway.errors import ConfigError
from headway.schema import explain

Command = Callable[..., None]
model_option = click.option("--model", help="A name from models.yaml. Default: the first.")


def _a_number(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if math.isnan(value):  # It is neither below a range nor above it.
        raise click.BadParameter("nan is not between 0 and 1.")
    return value


threshold_option = click.option(
    "--success-threshold",
    type=click.FloatRange(0, 1),
    default=0.5,
    callback=_a_number,
    help="The pass mark. Default: 0.5.",
)


def server_options(timeout: int) -> Callable[[Command], Command]:
    """Give a command that can score here or on a server its `url`, `api_key` and `timeout` arguments."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--url", envvar="HEADWAY_URL", help="A server to score on. Default: load the model in this process."
        )
        @click.option("--api-key", envvar="HEADWAY_API_KEY", help="The server's key.")
        @click.option(
            "--timeout",
            type=click.IntRange(1),
            default=timeout,
            help=f"Seconds to wait for a server. Default: {timeout}.",
        )
        @wraps(command)
        def run(**arguments: Any) -> None:
            # A server scores with its own models, which may not be those of the file that was asked for.
            if (
                arguments["url"]
                and click.get_current_context().get_parameter_source("config") is ParameterSource.COMMANDLINE
            ):
                raise click.UsageError(
                    "--config loads a model in this process, so it cannot go with --url or HEADWAY_URL. Leave one out."
                )
            command(**arguments)

        return run

    return decorate


def settings_options(kind: type[BaseModel], *names: str) -> Callable[[Command], Command]:
    """Give a command a `settings` argument. With `names`, the other fields are left out of its help."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in kind.model_fields if (value := arguments.pop(name)) is not None}
            try:
                settings = kind.model_validate(given)
            except ValidationError as error:
                raise ConfigError(f"Bad setting. {explain(error)}.") from None
            command(settings=settings, **arguments)

        for name, field in reversed(kind.model_fields.items()):
            flag = field.annotation is bool
            shown = not (flag or field.default is None or field.default_factory)
            click.option(
                f"--{name.replace('_', '-')}",
                envvar=f"HEADWAY_{name.upper()}",
                is_flag=flag,
                default=None,
                metavar=None if flag else "VALUE",
                help=f"{field.description}{f' Default: {field.default}.' if shown else ''}",
                hidden=bool(names) and name not in names,
            )(run)
        return run

    return decorate
