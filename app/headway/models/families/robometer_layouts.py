"""The four ways in which Robometer is stored: the authors', LeRobot's, OpenRAL's NF4, and a LoRA fine-tune."""

import re
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from headway.checkpoint.lora import group_lora
from headway.checkpoint.shards import read_weights
from headway.checkpoint.source import Source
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


class _Lora(BaseModel):
    r: PositiveInt
    lora_alpha: PositiveFloat


class Layout:
    def __init__(self, source: Source, spec: ModelSpec) -> None:
        self.source, config = source, source.read("config.json")
        if config.get("type") == "robometer":
            self.file, self.settings = "config.json", {"model": config}
            config = config.get("vlm_config")  # type: ignore[assignment]
        else:
            self.file, self.settings = "config.yaml", self._training_settings()
        self.config = understood(Config, config, "config.json")
        self.base: str | None = self._setting("model", "base_model_id")
        self.progress_in_preference = self._setting("training", "predict_pref_progress") is not False
        self._check_mode()

    def _training_settings(self) -> dict[str, Any]:
        # Training saves config.yaml once for a run, above its checkpoints.
        for source in (self.source, Source(self.source.folder.resolve().parent)):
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
        lora = understood(_Lora, self.settings.get("peft"), f"The peft section of {self.file}")
        plain = {"use_rslora": False, "use_dora": False, "rank_pattern": {}, "alpha_pattern": {}, **lora.model_dump()}
        saved = self.source.read("adapter_config.json") if self.source.has("adapter_config.json") else {}
        for field, value in (self.settings["peft"] | saved).items():
            if field in plain and value is not None and value != plain[field]:
                raise CheckpointError(
                    f"The adapter has {field}: {value}. Headway serves plain LoRA with the r and lora_alpha of "
                    f"{self.file} ({lora.r} and {lora.lora_alpha:g})."
                )
        return lora

    def documents(self) -> dict[str, dict[str, Any]]:
        return {"config.yaml": self.settings} if self.file == "config.yaml" else {}

    def entries(self) -> Entries:
        entries: Entries = {}
        for stored, entry in read_weights(self.source).items():
            name = stored
            for pattern, replacement in RENAMES.items():
                name = re.sub(pattern, replacement, name)
            if not name.startswith(LEFTOVERS):
                entries[stored if name in entries else name] = entry
        if tied := entries.pop("model.lm_head.weight", None):
            entries.setdefault(EMBEDDING, tied)
        if any(".base_layer." in name for name in entries):
            lora = self._lora()  # The adapter files beside a snapshot repeat its tensors, so they are not read.
            return group_lora(entries, lora.r, lora.lora_alpha)
        if self.source.has("adapter_model.safetensors"):
            raise CheckpointError(
                f"{self.source.folder} has an adapter_model.safetensors that its model files do not include, and "
                "serving them would ignore it. Use the full snapshot that training saved."
            )
        return entries
