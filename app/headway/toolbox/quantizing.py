"""Writes a self-contained NF4 checkpoint, and measures what quantizing did to its answers."""

import asyncio
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from headway.checkpoint.atomic import remove_drafts, staged
from headway.checkpoint.install import derived, linear_weights
from headway.checkpoint.quantize import choose, write_packed
from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entry, digest, joint_digest, tensors_of
from headway.config.models import ModelSpec
from headway.config.settings import MediaLimits
from headway.engine.check import Check
from headway.engine.golden import Case, Golden, default_case
from headway.engine.recording import own_case
from headway.errors import CheckpointError, ConfigError, ScoringError
from headway.kernels.torch_ops import TorchOps
from headway.models.families import FAMILIES
from headway.models.family import Family, Scores
from headway.models.loading import Model, Report, in_quarters, open_family
from headway.models.tuning import tuned
from headway.toolbox.opening import Checkpoint
from headway.toolbox.streaming import score, streamed

GOLDEN = "golden.json"
COMPANIONS = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt"),
    *("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"),
    *("chat_template.json", "chat_template.jinja", "generation_config.json"),
)


@dataclass(frozen=True)
class Shift:
    """Of one series."""

    before: list[float]
    after: list[float]
    max: float
    mean: float


@dataclass(frozen=True)
class Quantized:
    family: str
    packed_layers: int
    bytes_before: int
    bytes_after: int
    shift: dict[str, Shift]


def family_of(checkpoint: Checkpoint, has_heads: bool) -> str:
    if checkpoint.is_robometer or has_heads:
        return "robometer"
    if checkpoint.source.read("config.json").get("model_type") == "dinov2":
        return "goal"
    raise ConfigError(f"Say which family will serve this checkpoint with --family: one of {', '.join(FAMILIES)}.")


def _check_target(out: Path, spec: ModelSpec, video: Path | None, force: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not force:
        raise ConfigError(f"{out} exists. Name a new folder, or pass --force to replace it.")
    inputs = spec.source, spec.base, spec.adapter, spec.heads, spec.mmproj, video, Path()
    if any(path.resolve().is_relative_to(out) for path in inputs if isinstance(path, Path)):
        raise ConfigError(f"Replacing {out} would destroy an input, or the working folder. Name a new folder.")
    if not out.is_dir() or any(path.is_dir() for path in out.iterdir()):
        raise ConfigError(f"{out} is a file or has folders in it, so it is no checkpoint. Name a new folder.")
    if not ((out / GOLDEN).is_file() and any(out.glob("*.safetensors"))):
        raise ConfigError(
            f"{out} holds no checkpoint that this command wrote ({GOLDEN} and .safetensors files), so --force does "
            "not replace it. Name a new folder."
        )


@contextmanager
def _drafting(out: Path, force: bool) -> Iterator[Path]:
    """An empty folder that becomes `out`. What a killed run left is removed first."""
    lock = out.with_name(f".{out.name}.lock")
    try:
        with FileLock(lock, timeout=0):
            try:
                remove_drafts(out)
                with staged(out, replace_folder=force) as draft:
                    draft.mkdir()
                    yield draft
            finally:
                lock.unlink(missing_ok=True)
    except Timeout:
        raise ConfigError(f"Another process is writing {out}.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot write {out}: {error.strerror or error}.") from None


def _write_companions(folder: Path, source: Source, family: Family, unpacked: set[str]) -> None:
    settings = {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_compute_dtype": "bfloat16",
        "llm_int8_skip_modules": sorted({name.removesuffix(".weight") for name in unpacked} | {"lm_head"}),
    }
    documents: dict[str, Any] = {"config.json": source.read("config.json") | {"quantization_config": settings}}
    base = family.base or source
    for name in filter(base.has, COMPANIONS):
        if base.gguf and name in base.gguf.documents:
            documents[name] = base.read(name)
        else:
            shutil.copyfile(base.folder / name, folder / name)
    for name, document in (documents | family.documents()).items():
        text = yaml.safe_dump(document) if name.endswith(".yaml") else json.dumps(document, indent=2)
        (folder / name).write_text(text, encoding="utf-8")


def _reopened(spec: ModelSpec) -> Model:
    """What was written, as the server will read it."""
    family = open_family(spec)[1]
    entries = family.entries()
    digests = {name: digest(tensors_of(entry.load(mapped=True))) for name, entry in entries.items()}
    return streamed(family, entries, joint_digest(digests))


def _record(spec: ModelSpec, case: Case, path: Path, report: Report) -> Scores:
    """As `golden record` does, only once the engine agrees with the reference path."""
    model = _reopened(spec)
    report("scoring the clip with the NF4 weights")
    scores = score(model, case)
    with TemporaryDirectory() as cache:
        check = Check(spec, model, Path(cache), report)
        if failure := check.judge(scores if case == default_case() else score(model, default_case())).failure:
            raise ScoringError(failure)
    Golden.of(case, scores, model.digest, check.environment | {"ops": TorchOps.name}).write(path)
    return scores


def quantize(
    spec: ModelSpec, out: Path, force: bool, video: Path | None, task: str | None, report: Report
) -> Quantized:
    if spec.family not in FAMILIES:
        raise ConfigError(f"There is no family '{spec.family}'. Choose from {', '.join(FAMILIES)}.")
    _check_target(out := out.resolve(), spec, video, force)
    source, family = open_family(spec)
    entries = tuned(family, family.entries(), spec)
    chosen = choose(family.skeleton, entries, spec.quantize_min_weights)
    case = asyncio.run(own_case(family, MediaLimits(), video, task))
    with _drafting(out, force) as draft:
        report("scoring the clip with the source's weights")
        before = score(streamed(family, entries), case)
        if not np.isfinite(before.logits).all():
            raise ScoringError("The source gives NaN or infinity on the clip, so its weights are damaged.")
        buffers = {name: Entry.of(tensor) for name, tensor in derived(family.skeleton).items()}
        write_packed(draft, buffers | entries, chosen, in_quarters(report, "packing as NF4"))
        _write_companions(draft, source, family, linear_weights(family.skeleton) - chosen)
        after = _record(ModelSpec(family=spec.family, source=draft), case, draft / GOLDEN, report)
    shift = {}
    for name in ("progress", "success") if family.has_success else ("progress",):
        old, new = getattr(before, name), getattr(after, name)
        shift[name] = Shift(old.tolist(), new.tolist(), float(abs(new - old).max()), float(abs(new - old).mean()))
    written = sum(path.stat().st_size for path in out.glob("*.safetensors"))
    return Quantized(spec.family, len(chosen), sum(entry.nbytes for entry in entries.values()), written, shift)
