"""PEFT's LoRA adapters, laid over the weights of any base."""

import math
import re
from collections import defaultdict
from types import ModuleType
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from headway.checkpoint.bnb import bitsandbytes
from headway.checkpoint.differences import report
from headway.checkpoint.lora import adapted
from headway.checkpoint.names import common_name
from headway.checkpoint.shards import ADAPTER, read_file
from headway.checkpoint.source import ADAPTER_CONFIG, Source
from headway.checkpoint.weights import Entries
from headway.errors import CheckpointError
from headway.schema import explain

WRAPPER = "base_model.model."
HARMLESS = re.compile(
    "auto_mapping|base_model_name_or_path|revision|task_type|inference_mode|peft_version|runtime_config|bias"
    "|target_modules|exclude_modules|layers_to_transform|layers_pattern|lora_dropout|eva_config|ensure_weight_tying"
    "|megatron_core|qalora_group_size"
)
"""Fields that describe the training, choose which tensors are saved, or need another to be switched on."""


def _peft() -> ModuleType:
    """The library takes seconds to import, and most adapters leave it no question to answer."""
    bitsandbytes()  # peft would import it otherwise.
    import peft

    return peft


class _Lora(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    peft_type: Literal["LORA"]
    r: PositiveInt
    lora_alpha: float
    use_rslora: bool = False
    use_dora: bool = False
    rank_pattern: dict[re.Pattern[str], PositiveInt] = {}
    alpha_pattern: dict[re.Pattern[str], float] = {}
    modules_to_save: list[str] = []
    # The other ways to start, such as PiSSA and LoftQ, train against a base that they have changed.
    init_lora_weights: Literal[True, False, "gaussian", "eva", "orthogonal"] = True

    def rank_and_scale(self, module: str) -> tuple[int, float]:
        def chosen(patterns: dict[re.Pattern[str], Any], default: Any) -> Any:
            by_text = {pattern.pattern: value for pattern, value in patterns.items()}
            return (
                by_text.get(_peft().utils.other.get_pattern_key(list(by_text), module), default) if by_text else default
            )

        rank, alpha = chosen(self.rank_pattern, self.r), chosen(self.alpha_pattern, self.lora_alpha)
        return rank, alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _settings(source: Source) -> _Lora:
    """Any other option that is switched on changes what PEFT computes, so it is refused."""
    fields = {name: value for name, value in source.read(ADAPTER_CONFIG).items() if value is not None}
    problem = f"{source.folder / ADAPTER_CONFIG} describes a variant that Headway does not serve"
    try:
        lora = _Lora.model_validate(fields)
    except ValidationError as error:
        raise CheckpointError(f"{problem}: {explain(error)}.") from None
    for name, value in fields.items():
        unknown = value and name not in _Lora.model_fields and not HARMLESS.fullmatch(name)
        if unknown and value != getattr(_peft().LoraConfig(), name, None):
            raise CheckpointError(f"{problem}: {name}: {value}. Merge it into its base with PEFT.")
    return lora


class _Matcher:
    """Finds the base's name for an adapter's. PEFT may have wrapped only a part, such as the vision tower."""

    def __init__(self, base: Entries) -> None:
        self.whole = {common_name(name): name for name in base}
        self.endings = defaultdict(list)
        for common, name in self.whole.items():
            self.endings[common.partition(".")[2]].append(name)

    def __call__(self, stored: str) -> str | None:
        common = common_name(stored)
        return self.whole.get(common) or (self.endings[common][0] if len(self.endings[common]) == 1 else None)


def with_adapter(base: Entries, source: Source) -> Entries:
    """`base` with the adapter's updates beside its weights, and its saved modules in place of their own."""
    if any(entry.base for entry in base.values()):
        raise CheckpointError("The source is a fine-tune that has its adapter inside. Use its base, or no `adapter`.")
    path = source.file or source.folder / ADAPTER
    if not path.exists() and (pickle := path.with_suffix(".bin")).exists():
        path = pickle
    tensors = read_file(path)
    if not tensors:
        raise CheckpointError(f"{path} holds no tensors. Save the adapter again, with its shards gathered.")
    lora, match, result = _settings(source), _Matcher(base), dict(base)
    faults: dict[str, list[str]] = {"not in the base": [], "misshapen": [], "missing": []}
    saved = {key: tensors.pop(key) for key in list(tensors) if ".lora_" not in key}
    for key, entry in saved.items():
        if (name := match(key)) is None:
            faults["not in the base"].append(key)
        elif entry.shape != base[name].shape:
            faults["misshapen"].append(f"{key} is {list(entry.shape)}, not {list(base[name].shape)}")
        else:
            result[name] = entry
    for module in lora.modules_to_save:
        if not any(f".{module}." in f".{key}" for key in saved):
            faults["missing"] += [name for name in base if f".{module}." in f".{name}"]
    for layer in dict.fromkeys(found[1] for key in tensors if (found := re.fullmatch(r"(.*)\.lora_[AB]\.weight", key))):
        if name := match(f"{layer}.weight"):
            rank, scale = lora.rank_and_scale(layer.removeprefix(WRAPPER))
            result[name] = adapted(result[name], tensors, layer, rank, scale, lora.use_dora)
    faults["not in the base"] += [key for key in tensors if not match(key.partition(".lora_")[0] + ".weight")]
    faults["of a kind that is not served"] = [key for key in tensors if key not in faults["not in the base"]]
    if text := report(faults):
        raise CheckpointError(f"The adapter in {source.folder} does not fit this base.\n{text}")
    return result
