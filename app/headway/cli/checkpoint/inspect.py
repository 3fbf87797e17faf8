"""headway checkpoint inspect."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headway.cli._flags import json_option, spans
from headway.cli.checkpoint._common import finish, mmproj_option, size, table, tensor_option

if TYPE_CHECKING:
    from headway.toolbox.inspection import Summary

SHOWN = 8
"""Values of a row in text. JSON has them all."""


def _summary_lines(found: "Summary") -> Iterator[str]:
    vram = found.vram
    facts = {
        "model": found.model + (f", {found.layers} layers" if found.layers else ""),
        "layout": found.layout + (f" ({', '.join(found.files)})" if len(found.files) <= 2 else ""),
        "parameters": f"{found.parameters:,} in {found.tensors:,} tensors",
        "bytes": size(found.bytes),
        "VRAM": f"{size(vram.weights)} of weights ({size(vram.expanded)} expanded), {size(vram.serving)} to serve",
    }
    yield from table(list(facts.items()), left=2)
    yield ""
    rows = [(x.format, x.convention, f"{x.tensors:,}", f"{x.parameters:,}", size(x.bytes)) for x in found.formats]
    yield from table([("format", "convention", "tensors", "parameters", "bytes"), *rows], left=2)


def _tensor_lines(tensors: dict[str, dict[str, Any]]) -> Iterator[str]:
    columns = [column for column in next(iter(tensors.values())) if column != "rows"]
    rows = [(name, *(facts[column] for column in columns)) for name, facts in tensors.items()]
    yield from table([("tensor", *columns), *rows], left=3)
    for name, facts in tensors.items():
        if "rows" in facts:
            yield from ("", name)
            yield from table([(at, *x[:SHOWN], "..." * (len(x) > SHOWN)) for at, x in facts["rows"].items()], left=0)


@click.command()
@click.argument("source")
@click.option("--list", "listing", is_flag=True, help="Name the tensors, and read no value.")
@click.option("--layer", type=click.IntRange(0), help="Only this layer of the text model.")
@tensor_option
@click.option("--rows", type=spans, help="Print these rows, such as 0,5,10-12. Default tensor: the embedding.")
@mmproj_option
@json_option
def inspect(
    source: str,
    listing: bool,
    layer: int | None,
    patterns: Sequence[str],
    rows: list[range] | None,
    mmproj: Path | None,
    as_json: bool,
) -> None:
    """Show layout, formats, parameters, bytes and VRAM from the headers, or the values of a part."""
    from headway.checkpoint.names import EMBEDDING, common_names
    from headway.toolbox.inspection import summary
    from headway.toolbox.opening import Checkpoint, select

    part = bool(patterns) or layer is not None
    if reads_values := bool(rows) or (part and not listing):
        checkpoint = Checkpoint.open(source, mmproj)
    else:
        checkpoint = click.get_current_context().with_resource(Checkpoint.headers(source, mmproj))
    if not checkpoint.stored or not (listing or reads_values):
        found = summary(checkpoint)
        return finish(as_json, vars(found), _summary_lines(found))
    if rows and not part:
        patterns = [common_names(checkpoint.stored).get(EMBEDDING, EMBEDDING)]
    tensors: dict[str, dict[str, Any]] = {}
    for name in select(list(checkpoint.stored), layer, patterns):
        entry = checkpoint.stored[name]
        tensors[name] = {"format": entry.format, "shape": list(entry.shape), "bytes": entry.nbytes}
        if reads_values:
            from headway.toolbox.values import read_rows, statistics

            tensors[name] |= {"rows": read_rows(name, entry, rows)} if rows else vars(statistics(entry))
    finish(
        as_json, {"tensors": tensors}, _tensor_lines(tensors), not any(x.get("not_finite") for x in tensors.values())
    )
