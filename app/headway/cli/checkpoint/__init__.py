"""headway checkpoint inspect|diff|quantize|compare|vector."""

import click

from headway.cli.checkpoint.compare import compare
from headway.cli.checkpoint.diff import diff
from headway.cli.checkpoint.inspect import inspect
from headway.cli.checkpoint.quantize import quantize
from headway.cli.checkpoint.vector import vector


@click.group(commands=[inspect, diff, quantize, compare, vector])
def checkpoint() -> None:
    """Look inside checkpoints, compare them, and quantize them.

    A checkpoint is a folder, a .safetensors or .gguf file, or a hub id.
    """
