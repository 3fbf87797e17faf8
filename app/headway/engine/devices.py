"""Which device a model runs on, and which models this machine has no device for."""

import logging
from collections.abc import Mapping

import torch

from headway.config.models import ModelSpec
from headway.errors import ConfigError
from headway.models.families import FAMILIES

log = logging.getLogger(__name__)


def unusable(device: torch.device) -> str | None:
    """Why no model can run on `device`, if none can."""
    if device.type == "cpu":
        return None
    if (device.index or 0) >= torch.cuda.device_count():
        return f"there is no {device} here"
    if not torch.cuda.is_available():  # It counts cards without starting the driver.
        return f"torch {torch.__version__} cannot start the driver of {device}, which may be too old for it"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return (
            f"{torch.cuda.get_device_name(device)} has no bfloat16, and Headway needs compute capability 8.0 "
            "(RTX 30, A100, Jetson Orin) or later"
        )
    return None


def device_of(spec: ModelSpec) -> torch.device:
    device = torch.device("cuda:0" if spec.device in ("auto", "cuda") else spec.device)
    return torch.device("cpu") if spec.device == "auto" and unusable(device) else device


def present(specs: Mapping[str, ModelSpec]) -> dict[str, ModelSpec]:
    """The models that are not skipped on this machine."""
    kept = {}
    for name, spec in specs.items():
        if spec.family not in FAMILIES:
            raise ConfigError(f"models.{name}.family: there is no '{spec.family}'. Choose from {', '.join(FAMILIES)}.")
        if spec.optional and (reason := unusable(device_of(spec))):
            log.info("%s: skipped, since %s", name, reason)
            continue
        if spec.device == "auto" and torch.cuda.device_count() and (reason := unusable(torch.device("cuda:0"))):
            log.warning("%s: runs on the CPU, since %s", name, reason)
        kept[name] = spec
    if not kept:
        raise ConfigError("Every model was skipped, since its device is absent. There is nothing to serve.")
    return kept
