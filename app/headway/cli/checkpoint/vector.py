"""headway checkpoint vector."""

import math
from pathlib import Path

import click

from headway.cli._flags import json_option, spans
from headway.cli.checkpoint._common import existing_file, finish, table
from headway.errors import ConfigError


@click.command()
@click.argument("source", type=existing_file)
@click.option("--scale", type=float, default=1.0, help="Multiply every direction by this. Negative turns it round.")
@click.option("--layers", type=spans, help="Keep only these layers, such as 10-20.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the result as GGUF.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@json_option
def vector(
    source: Path, scale: float, layers: list[range] | None, out: Path | None, force: bool, as_json: bool
) -> None:
    """Show a llama.cpp control vector, and write it scaled or cut to some layers."""
    from headway.checkpoint.control import ControlVector

    found = ControlVector.read(source).scaled(scale)
    if layers:
        found = found.within(layers)
    if out:
        if out.exists() and not force:
            raise ConfigError(f"{out} exists. Name a new file, or pass --force to replace it.")
        try:
            found.write(out)
        except OSError as error:
            raise ConfigError(f"Cannot write {out}: {error.strerror}.") from None
    directions = [
        {"layer": layer, "norm": math.hypot(*values), "min": float(values.min()), "max": float(values.max())}
        for layer, values in found.directions.items()
    ]
    lines = [f"A control vector for {found.model_hint or 'an unnamed model'}, {found.width} wide", ""]
    lines += table([list(directions[0]), *(list(row.values()) for row in directions)], left=0)
    report = {
        "model_hint": found.model_hint,
        "width": found.width,
        "scale": scale,
        "directions": directions,
        "out": out,
    }
    finish(as_json, report, lines + [f"Wrote {out}"] * bool(out))
