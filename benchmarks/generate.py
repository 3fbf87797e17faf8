"""Generate a Robometer checkpoint with seeded random weights: `python -m benchmarks.generate OUT`.

Its scores mean nothing, but it loads and runs as the published model does, at the same cost for the same shape.
"""

import json
from pathlib import Path

import click
import yaml

from benchmarks.synthetic.configs import PREPROCESSOR_CONFIG, TOKENIZER_CONFIG, model_config, training_config
from benchmarks.synthetic.parameters import parameters
from benchmarks.synthetic.shapes import SHAPES, Shape
from benchmarks.synthetic.shards import write_shards
from benchmarks.synthetic.tokenizer import build_tokenizer
from benchmarks.synthetic.weights import stored_tensors

__all__ = ["SHAPES", "Shape", "generate"]

SHARD_BYTES = 500_000_000


def write_configuration(folder: Path, shape: Shape, *, nf4: bool = True) -> Path:
    """Write every file of a checkpoint but its weights."""
    tokenizer = build_tokenizer(shape.vocab_size)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.yaml").write_text(yaml.safe_dump(training_config()))
    for name, content in (
        ("config.json", model_config(shape, tokenizer, nf4=nf4)),
        ("preprocessor_config.json", PREPROCESSOR_CONFIG),
        ("tokenizer_config.json", TOKENIZER_CONFIG),
    ):
        (folder / name).write_text(json.dumps(content, indent=2))
    return folder


def generate(folder: Path, shape: Shape, *, nf4: bool = True, seed: int = 0) -> Path:
    """Write a self-contained checkpoint into `folder`, in OpenRAL's NF4 layout or the authors' bfloat16 one.

    For one seed, the NF4 checkpoint is bitsandbytes' quantization of the bfloat16 one.
    """
    write_configuration(folder, shape, nf4=nf4)
    # The authors' layout is sharded, so a small model is cut in half: one of the two bytes of each weight.
    shard_bytes = SHARD_BYTES if nf4 else min(SHARD_BYTES, sum(parameter.count for parameter in parameters(shape)))
    write_shards(folder, stored_tensors(shape, nf4=nf4, seed=seed), shard_bytes)
    return folder


def generate_backbone(folder: Path, shape: Shape) -> Path:
    """Write a stock Qwen3-VL in bfloat16: the same weights without Robometer's heads."""
    (write_configuration(folder, shape, nf4=False) / "config.yaml").unlink()
    groups = stored_tensors(shape, nf4=False, seed=0)
    write_shards(folder, (group for group in groups if next(iter(group)).startswith("model.")), SHARD_BYTES)
    return folder


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--shape", type=click.Choice(list(SHAPES)), default="full", show_default=True)
@click.option("--bf16", is_flag=True, help="Write the authors' bfloat16 layout in place of NF4.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(out: Path, shape: str, bf16: bool, seed: int) -> None:
    """Write a Robometer checkpoint with random weights into OUT, which must be new or empty."""
    if out.is_dir() and any(out.iterdir()):
        raise click.UsageError(f"{out} is not empty, and could hold real weights. Remove it or name another folder.")
    generate(out, SHAPES[shape], nf4=not bf16, seed=seed)
    click.echo(f"Wrote {sum(file.stat().st_size for file in out.iterdir()) / 1e6:,.1f} MB to {out}")


if __name__ == "__main__":
    main()
