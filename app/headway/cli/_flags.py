"""Shared flags that need no pydantic, which takes longer to start than some commands take in all."""

import re

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def spans(text: str) -> list[range]:
    found = [re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", x) for x in text.strip("[] ").split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) if each else range(0) for each in found]
    if not all(ranges):
        raise click.BadParameter(f"{text!r} is not a list of numbers and rising ranges, such as 0,5,10-12.")
    return ranges
