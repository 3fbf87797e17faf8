"""What the families on Qwen3-VL have in common: the backbone, and a tokenizer that fits it."""

from collections.abc import Sequence
from typing import Any

from headway.checkpoint.source import Source, locate
from headway.config.models import ModelSpec
from headway.errors import CheckpointError
from headway.models.family import Family, M, understood
from headway.models.qwen3_vl import Qwen3VL
from headway.models.qwen3_vl.config import Config, Preprocessor
from headway.models.qwen3_vl.tokenizer import Tokenizer

BASE_FILES = ("tokenizer.json", "preprocessor_config.json", "video_preprocessor_config.json")


def find_base(source: Source, spec: ModelSpec, named: str | None = None) -> Source:
    """Where the tokenizer and the processor are. `named` is the base model that the checkpoint names."""
    if not spec.base and source.has("tokenizer.json"):
        return source
    if not (base := spec.base or named):
        raise CheckpointError("The checkpoint has no tokenizer.json and names no base model. Set `base`.")
    try:
        return locate(base, files=BASE_FILES)
    except CheckpointError as error:
        raise type(error)(f"No tokenizer was found; `base` says where it is. {error}") from None


class QwenFamily(Family):
    needs = ("task",)
    config: Config
    base: Source

    def _build(self, config: Config, base: Source, video: bool, added_tokens: Sequence[str] = ()) -> None:
        self.config, self.base = config, base
        self.backbone = self.qwen = Qwen3VL(config, video)
        self._processor(Preprocessor, "preprocessor_config.json")
        self.tokenizer = Tokenizer(base, added_tokens)
        pad, size = self.tokenizer.special("<|image_pad|>"), self.tokenizer.size
        if pad != config.image_token_id or size > config.text_config.vocab_size:
            raise CheckpointError(
                f"The tokenizer in {base.folder} is not this model's: it has <|image_pad|> at {pad} among {size} "
                f"tokens, and the model has it at {config.image_token_id} among {config.text_config.vocab_size}. "
                "Set `base` to the folder or hub id of the right one."
            )

    def _processor(self, kind: type[M], file: str) -> M:
        return understood(kind, self.base.read(file) if self.base.has(file) else {}, file)

    def documents(self) -> dict[str, dict[str, Any]]:
        return {"tokenizer.json": self.tokenizer.definition()}
