"""headway checkpoint diff."""

from pathlib import Path

import click

from headway.checkpoint.differences import report
from headway.cli._flags import json_option
from headway.cli.checkpoint._common import finish, mmproj_option

MOST = 40
"""Folded names of one kind in text. JSON has every name."""


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.option("--skeleton", is_flag=True, help="In place of B: the model that A's config describes.")
@mmproj_option
@json_option
def diff(a: str, b: str | None, skeleton: bool, mmproj: Path | None, as_json: bool) -> None:
    """List the tensors that are missing from B, extra, reshaped, changed or bit-identical. Exits 1 if any differ."""
    from headway.toolbox.difference import difference
    from headway.toolbox.opening import Checkpoint

    if (b is not None) == skeleton:
        raise click.UsageError("Give either a second checkpoint or --skeleton.")
    if b is None:
        from headway.toolbox.skeleton import fit

        with Checkpoint.headers(a, mmproj) as checkpoint:
            result = fit(checkpoint)
        faults = report(result.faults, MOST)
        lines = [
            faults or f"All {result.tensors} tensors fit the model.",
            *(f"Likely cause: {x}" for x in result.causes),
        ]
        return finish(as_json, vars(result), lines, not faults)
    found = difference(Checkpoint.open(a, mmproj).entries, Checkpoint.open(b, mmproj).entries)
    groups = {
        kind: [f"{name}: {note}" if note else name for name, note in names.items()]
        if isinstance(names, dict)
        else names
        for kind, names in vars(found).items()
    }
    counts = ", ".join(f"{len(names)} {kind}" for kind, names in groups.items())
    finish(as_json, vars(found), filter(None, [report(groups, MOST), counts]), not found.differs)
