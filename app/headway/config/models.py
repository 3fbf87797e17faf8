"""models.yaml: which models to serve, and how."""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from headway.config.conventions import MIN_WEIGHTS, path_or_hub_id
from headway.errors import ConfigError
from headway.schema import explain

ASSETS = Path(__file__).parent.parent / "assets"


class ModelSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    family: str
    source: Path | str
    revision: str | None = None
    base: Path | str | None = None
    mmproj: Path | None = None
    heads: Path | str | None = None
    adapter: Path | str | None = None
    control_vector: Path | None = None
    control_strength: float = 1.0
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    optional: bool = False
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    weights: Literal["packed", "expanded"] = "packed"
    quantize: Literal["nf4"] | None = None
    quantize_min_weights: PositiveInt = MIN_WEIGHTS
    golden: Path | None = None
    golden_tolerance: float = Field(0.03, gt=0, lt=1)

    @field_validator("source", "base", "mmproj", "heads", "adapter", "control_vector", "golden", mode="before")
    @classmethod
    def _locate(cls, value: object, info: ValidationInfo) -> object:
        """Paths are relative to the file."""
        if not isinstance(value, str):
            return value
        if not value:
            raise ValueError("must not be empty")
        folder = Path(info.context or ".")
        if info.field_name in ("mmproj", "control_vector", "golden"):
            return (folder / Path(value).expanduser()).absolute()
        return path_or_hub_id(value, folder)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.revision and isinstance(self.source, Path):
            raise ValueError("revision is for a hub id, and this source is a folder")
        if self.revision and "@" in str(self.source):
            raise ValueError("source is already pinned with @, so leave out revision")
        if "quantize_min_weights" in self.model_fields_set and not self.quantize:
            raise ValueError("quantize_min_weights needs `quantize: nf4`")
        if "control_strength" in self.model_fields_set and not self.control_vector:
            raise ValueError("control_strength needs `control_vector`")
        return self


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    models: dict[Annotated[str, Field(pattern=r"^\w[\w./-]*$")], ModelSpec] = Field(min_length=1)


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and leaves types to the schema, so that `revision: 0123456` stays as typed."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"repeated key '{key.value}'", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def own_file(path: Path | None) -> Path | None:
    """`path`, or else ./models.yaml if there is one."""
    return path or (Path("models.yaml") if Path("models.yaml").exists() else None)


def read_models(path: Path | None) -> dict[str, ModelSpec]:
    """The models in `path`, or else in ./models.yaml, or else in the shipped file."""
    path = own_file(path) or ASSETS / "models.yaml"
    try:
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must hold a `models:` mapping.")
    try:
        return _File.model_validate(document, context=path.parent).models
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error, 'key')}.") from None
