"""torch, imported at its first use. It takes seconds, and reading headers does not need it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


class _Torch:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()
