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

from headway.errors import ConfigError
from headway.schema import explain

ASSETS = Path(__file__).parent.parent / "assets"


class ModelSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    family: str
    source: Path | str
    revision: str | None = None
    base: Path | str | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    optional: bool = False
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    weights: Literal["packed", "expanded"] = "packed"
    quantize: Literal["nf4"] | None = None
    quantize_min_weights: PositiveInt = 4_000_000
    golden: Path | None = None
    golden_tolerance: float = Field(0.03, gt=0, lt=1)

    @field_validator("source", "base", "golden", mode="before")
    @classmethod
    def _locate(cls, value: object, info: ValidationInfo) -> object:
        """Paths are relative to the file. `owner/name` is a hub id unless such a folder exists."""
        if not isinstance(value, str):
            return value
        if not value:
            raise ValueError("must not be empty")
        path = Path(info.context or ".", Path(value).expanduser()).absolute()
        hub_id = value.count("/") == 1 and value[0] not in "./~" and value[-1] != "/" and not path.exists()
        return value if hub_id and info.field_name != "golden" else path

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.revision and isinstance(self.source, Path):
            raise ValueError("revision is for a hub id, and this source is a folder")
        if "quantize_min_weights" in self.model_fields_set and not self.quantize:
            raise ValueError("quantize_min_weights needs `quantize: nf4`")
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


def read_models(path: Path | None) -> dict[str, ModelSpec]:
    """The models in `path`, or else in ./models.yaml, or else in the shipped file."""
    if path is None:
        path = Path("models.yaml") if Path("models.yaml").exists() else ASSETS / "models.yaml"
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
