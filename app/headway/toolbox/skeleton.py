"""A checkpoint against the model that its config describes, and what most likely went wrong."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from headway.checkpoint.differences import Shapes
from headway.checkpoint.install import mismatches
from headway.checkpoint.names import EMBEDDING, common_name, layer_of
from headway.checkpoint.weights import Entries
from headway.errors import CheckpointError
from headway.models import dinov2
from headway.models.backbone import holder
from headway.models.families.robometer import with_heads
from headway.models.families.robometer_layouts import Layout
from headway.models.family import understood
from headway.models.qwen3_vl import Qwen3VL
from headway.models.qwen3_vl.config import Config
from headway.toolbox.opening import Checkpoint

FOREIGN = re.compile(r"\.(qweight|qzeros|g_idx|SCB|absmax|quant_map|weight_packed|scale|\w+_scales?(_inv|_2)?)$")
"""The marks of a packed weight that no reader took up."""


@dataclass(frozen=True)
class Fit:
    faults: dict[str, list[str]]
    """As the server reports them."""
    causes: list[str]
    tensors: int


def _model(checkpoint: Checkpoint) -> tuple[nn.Module, Entries]:
    """The skeleton, and the entries under the names that the loader gives them. No tokenizer is needed."""
    source, entries = checkpoint.source, checkpoint.stored
    if checkpoint.is_robometer:
        layout = Layout(source)
        return with_heads(Qwen3VL(layout.config)), layout.entries()
    fields = source.read("config.json")
    if fields.get("model_type") == "dinov2":
        used = {name: entry for name, entry in entries.items() if name != "embeddings.mask_token"}
        return dinov2.Dinov2(understood(dinov2.Config, fields, "config.json")), used
    if fields.get("model_type") != "qwen3_vl":
        raise CheckpointError(
            f"Headway has no skeleton for model_type {fields.get('model_type')}. Diff against a good checkpoint."
        )
    config = understood(Config, fields, "config.json")
    skeleton, text = holder(model=Qwen3VL(config)), config.text_config
    tied = fields.get("tie_word_embeddings") or fields["text_config"].get("tie_word_embeddings")
    if "lm_head.weight" in entries or not tied:
        skeleton.lm_head = nn.Linear(text.hidden_size, text.vocab_size, False)
    return skeleton, entries


def _prefixes(stored: str, wanted: str) -> tuple[str, str]:
    """What is left of each once their common end is cut off."""
    ours, theirs = stored.split("."), wanted.split(".")
    while ours and theirs and ours[-1] == theirs[-1]:
        del ours[-1], theirs[-1]
    return ".".join([*ours, ""]), ".".join([*theirs, ""])


def _naming_causes(missing: list[str], extra: list[str], stored: Shapes, wanted: Shapes) -> Iterator[str]:
    lost = {common_name(name): name for name in missing}
    moved = {name: lost.pop(common_name(name)) for name in extra if common_name(name) in lost}
    for (ours, theirs), count in Counter(_prefixes(*pair) for pair in moved.items()).most_common(2):
        yield (
            f"{count} tensors start with '{ours}' where the model has '{theirs}'. A wrapper such as PEFT, "
            "torch.compile or DDP was saved, or only a part of the model: save the unwrapped whole."
        )
    if any(".lora_" in name for name in extra):
        yield "It holds LoRA tensors. Serve the base as `source`, with this as `adapter`."
    if any(FOREIGN.search(name) for name in extra):
        yield "It is quantized in a format that Headway does not read, or has lost a part of its packed weights."
    if heads := sorted({name.partition(".")[0] for name in lost if "_head." in name}):
        yield f"It lacks {', '.join(heads)}, as when only the backbone is saved. `heads` names a file with them."
    if any(name.startswith("visual.") for name in lost) and not any("visual." in name for name in stored):
        yield "It has no vision tower, as when only the text model is saved."
    has, needs = ({at for name in names if (at := layer_of(name)) is not None} for names in (stored, wanted))
    if has and has != needs:
        whole = has == set(range(len(has)))
        cause = "the config is of another size of model" if whole else "a shard is lost, or absent from the index"
        yield f"It has {len(has)} layers and its config has {len(needs)}: most likely {cause}."


def _shape_causes(stored: Shapes, wanted: Shapes) -> Iterator[str]:
    for name, shape in wanted.items():
        if (found := stored.get(name, shape)) == shape:
            continue
        if common_name(name) in (EMBEDDING, "lm_head.weight") and found[1:] == shape[1:]:
            yield f"It embeds {found[0]:,} tokens and vocab_size is {shape[0]:,}: the config predates added tokens."
        elif found == shape[::-1]:
            yield "Some matrices are transposed. A Linear's weight is stored as [out, in]."
        elif found[1:] == (1,) or (len(found) == 2 and (found[0], 2 * found[1]) == shape):
            yield "Some weights are packed to 4 bits, and the tensors that say how are lost."
        else:
            yield "Its widths are not the config's: config.json is from another model."


def fit(checkpoint: Checkpoint) -> Fit:
    with torch.device("meta"):
        skeleton, entries = _model(checkpoint)
    faults = mismatches(skeleton, entries)
    stored = {name: entry.shape for name, entry in entries.items()}
    wanted = {name: tuple(tensor.shape) for name, tensor in skeleton.state_dict().items()}
    causes = [*_naming_causes(faults["missing"], faults["unexpected"], stored, wanted), *_shape_causes(stored, wanted)]
    if not causes and faults["missing"]:
        causes.append("A save or a conversion skipped some tensors, or a shard is absent from the index.")
    if not causes and faults["unexpected"]:
        causes.append("It is of a variant with more parts than Headway serves, or training state was saved with it.")
    return Fit(faults, list(dict.fromkeys(causes)), len(entries))
