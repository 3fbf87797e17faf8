"""The four ways in which Robometer is stored: the authors', LeRobot's, OpenRAL's NF4, and a LoRA fine-tune."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from headway.checkpoint.lora import group_lora
from headway.checkpoint.shards import ADAPTER, read_weights
from headway.checkpoint.source import Source, locate
from headway.checkpoint.weights import Entries
from headway.config.models import ModelSpec
from headway.errors import CheckpointError
from headway.models.family import understood
from headway.models.qwen3_vl.config import Config

EMBEDDING = "model.language_model.embed_tokens.weight"
LEFTOVERS = ("similarity_head.", "frame_pool_attn.weight")
RENAMES = {
    r"^model\.model\.": "model.",
    r"^model\.language_model\.base_model\.model\.": "model.language_model.",
    r"^model\.visual\.rotary_pos_emb\.": "model.visual.rotary_emb.",
}
MODE = {
    "use_multi_image": (True, ("model", "data")),
    "use_per_frame_progress_token": (True, ("model", "data")),
    "progress_loss_type": ("discrete", ("model", "loss")),
    "progress_discrete_bins": (10, ("model", "loss")),
}
"""The one value of each field that is served, and the sections of config.yaml that hold the field."""
PUBLISHED = {"model": {field: served for field, (served, _) in MODE.items()}}
"""The settings of a backbone and heads that come with none, as a GGUF pair does."""


class _Lora(BaseModel):
    r: PositiveInt
    lora_alpha: PositiveFloat


def _run_settings(sources: Iterable[Source]) -> dict[str, Any]:
    """The first config.yaml that Robometer's training wrote. Other programs' files of that name are passed over."""
    found = (source.read("config.yaml") for source in sources if source.has("config.yaml"))
    return next((x for x in found if isinstance(x.get("model"), dict) and x["model"].keys() & MODE.keys()), {})


def _with_parent(source: Source) -> tuple[Source, Source]:
    # Training saves config.yaml once for a run, above its checkpoints.
    return source, Source(source.folder.resolve().parent)


class Layout:
    def __init__(self, source: Source, spec: ModelSpec | None = None) -> None:
        self.source, config = source, source.read("config.json")
        tunes = [locate(where) for where in (spec.adapter, spec.heads) if where] if spec else []
        if source.gguf and not tunes:
            raise CheckpointError("A GGUF pair has no reward heads. Set `heads` to the safetensors file that has them.")
        if config.get("type") == "robometer":
            self.file, self._own = "config.json", {"model": config}
            config = config.get("vlm_config")  # type: ignore[assignment]
        elif tunes:
            self.file, self._own = "config.yaml", _run_settings(_with_parent(source)) or PUBLISHED
        else:
            self.file, self._own = "config.yaml", self._training_settings()
        self.config = understood(Config, config, "config.json")
        self.settings: dict[str, Any] = self._own
        self.base: str | None = self._setting("model", "base_model_id")
        self._check_mode()
        if trained := _run_settings(folder for tune in tunes for folder in _with_parent(tune)):
            self.file, self.settings = "config.yaml", trained
            self._check_mode()
        self.progress_in_preference = self._setting("training", "predict_pref_progress") is not False

    def _training_settings(self) -> dict[str, Any]:
        for source in _with_parent(self.source):
            if source.has("config.yaml"):
                return source.read("config.yaml")
        raise CheckpointError(
            f"{self.source.folder} is not a Robometer checkpoint: neither it nor its parent has the config.yaml "
            "that says how the model was trained."
        )

    def _setting(self, section: str, field: str) -> Any:
        values = self.settings.get(section)
        return values.get(field) if isinstance(values, dict) else None

    def _check_mode(self) -> None:
        for field, (served, sections) in MODE.items():
            values = [value for section in sections if (value := self._setting(section, field)) is not None]
            if not values:
                raise CheckpointError(f"{self.file} does not give {field}. Headway serves only {field}: {served}.")
            if other := [value for value in values if value != served]:
                raise CheckpointError(f"{self.file} has {field}: {other[0]}. Headway serves only {field}: {served}.")

    def _lora(self) -> _Lora:
        lora = understood(_Lora, self._own.get("peft"), f"The peft section of {self.file}")
        plain = {"use_rslora": False, "use_dora": False, "rank_pattern": {}, "alpha_pattern": {}, **lora.model_dump()}
        saved = self.source.read("adapter_config.json") if self.source.has("adapter_config.json") else {}
        for field, value in (self._own["peft"] | saved).items():
            if field in plain and value is not None and value != plain[field]:
                raise CheckpointError(
                    f"The adapter has {field}: {value}. Headway serves plain LoRA with the r and lora_alpha of "
                    f"{self.file} ({lora.r} and {lora.lora_alpha:g})."
                )
        return lora

    def documents(self) -> dict[str, dict[str, Any]]:
        """For a copy whose adapter is merged."""
        merged = self.settings | {"model": self.settings.get("model", {}) | {"use_peft": False}}
        return {"config.yaml": merged} if self.file == "config.yaml" else {}

    def entries(self) -> Entries:
        entries: Entries = {}
        for stored, entry in read_weights(self.source).items():
            name = stored
            for pattern, replacement in RENAMES.items():
                name = re.sub(pattern, replacement, name)
            if not name.startswith(LEFTOVERS):
                entries[stored if name in entries else name] = entry
        if self.source.gguf:
            entries.pop("lm_head.weight", None)  # llama.cpp needs one, and Robometer does not read it.
        if tied := entries.pop("model.lm_head.weight", None):
            entries.setdefault(EMBEDDING, tied)
        if any(".base_layer." in name for name in entries):
            lora = self._lora()  # The adapter files beside a snapshot repeat its tensors, so they are not read.
            return group_lora(entries, lora.r, lora.lora_alpha)
        if self.source.has(ADAPTER) and not self.source.gguf:
            raise CheckpointError(
                f"{self.source.folder} has an adapter_model.safetensors that its model files do not include, and "
                "serving them would ignore it. Use the full snapshot that training saved, or keep the adapter in a "
                "folder of its own and name that as `adapter`."
            )
        return entries
