"""Options and output that the checkpoint commands share."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

FORMAT_VERSION = 1
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)
mmproj_option = click.option(
    "--mmproj", type=existing_file, help="A GGUF's vision half, if it is not the one beside it."
)
tensor_option = click.option(
    "--tensor",
    "patterns",
    multiple=True,
    metavar="NAME",
    help="Only these: a name, its end, or a glob. Can be repeated.",
)


def size(count: int) -> str:
    unit, name = next(
        ((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= unit), (0, "")
    )
    return f"{count / unit:,.2f} {name}" if unit else f"{count} B"


def table(rows: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """The first `left` columns are text, and the others are set to the right."""
    cells = [["-" if x is None else f"{x:.4g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = ([(x.ljust if at < left else x.rjust)(widths[at]) for at, x in enumerate(row)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def finish(as_json: bool, report: dict[str, Any], lines: Iterable[str], ok: bool = True) -> None:
    """Print one of the two forms. Names come from the files, so nothing in them may reach a terminal as a command."""
    if as_json:
        from pydantic_core import to_json

        click.echo(to_json({"format_version": FORMAT_VERSION, "ok": ok} | report, indent=2, inf_nan_mode="null"))
    else:
        click.echo(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", "\n".join(lines)))
    if not ok:
        raise SystemExit(1)
