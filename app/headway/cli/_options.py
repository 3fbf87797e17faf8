"""Flags and `HEADWAY_*` variables, made from the fields of a settings class."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click
from pydantic import BaseModel, ValidationError

from headway.errors import ConfigError
from headway.schema import explain

Command = Callable[..., None]
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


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
