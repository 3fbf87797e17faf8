"""Lays `heads`, `adapter` and `control_vector` over the weights of any family's source."""

from headway.checkpoint.adapter import with_adapter
from headway.checkpoint.control import ControlVector
from headway.checkpoint.differences import report
from headway.checkpoint.names import common_name
from headway.checkpoint.shards import read_weights
from headway.checkpoint.source import Source, locate
from headway.checkpoint.weights import Entries
from headway.config.models import ModelSpec
from headway.errors import CheckpointError
from headway.models.family import Family

HEADS = "custom_heads.safetensors"
"""Robometer's training saves the heads beside the adapter, which is wrong without them."""


def _heads(family: Family, source: Source) -> Entries:
    """The weights outside the backbone. The source may hold others too, as a whole checkpoint does."""
    inside = {id(tensor) for tensor in family.backbone.state_dict(keep_vars=True).values()}
    skeleton = family.skeleton.state_dict(keep_vars=True)
    wanted = {common_name(name): name for name, tensor in skeleton.items() if id(tensor) not in inside}
    if not wanted:
        raise CheckpointError(f"This family has no heads for {source.file or source.folder} to replace.")
    modules = tuple({f"{name.partition('.')[0]}." for name in wanted})
    stored = {common_name(name): entry for name, entry in read_weights(source).items()}
    if text := report({"missing": [name for name in wanted if name not in stored]}):
        raise CheckpointError(f"{source.file or source.folder} does not hold the model's heads.\n{text}")
    return {wanted.get(name, name): entry for name, entry in stored.items() if name.startswith(modules)}


def tuned(family: Family, base: Entries, spec: ModelSpec) -> Entries:
    """`base` with the heads and the adapter. Entries that they leave alone are the same objects."""
    adapter = locate(spec.adapter) if spec.adapter else None
    if heads := spec.heads or (adapter.folder / HEADS if adapter and adapter.has(HEADS) else None):
        base = base | _heads(family, locate(heads))
    return with_adapter(base, adapter) if adapter else base


def steering(family: Family, spec: ModelSpec) -> Entries:
    """The control vector at its strength, as a weight that the skeleton now has room for."""
    if not spec.control_vector:
        return {}
    room = family.backbone.steer()
    vector = ControlVector.read(spec.control_vector).scaled(spec.control_strength)
    return {name: vector.entry(*room.shape) for name, tensor in family.skeleton.named_buffers() if tensor is room}
