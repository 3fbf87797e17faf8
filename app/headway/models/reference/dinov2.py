"""DINOv2 as transformers runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import Dinov2Config, Dinov2Model
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from headway.checkpoint.weights import Weight
from headway.models.reference.shells import fill

# Some versions of transformers rename these layers as they load them.
ALIASES = {
    "attention.query": "q_proj",
    "attention.key": "k_proj",
    "attention.value": "v_proj",
    "output.dense": "o_proj",
}


class ReferenceDinov2:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Weight], device: torch.device) -> None:
        self.device = device
        with torch.device("meta"):
            self.model = Dinov2Model._from_config(
                Dinov2Config(**config, use_mask_token=False), attn_implementation="sdpa"
            )
        aliased = {name.replace(old, new): x for old, new in ALIASES.items() for name, x in weights.items()}
        fill(self.model, aliased, device)

    @torch.no_grad()
    def features(self, frames: Sequence[NDArray[np.uint8]]) -> Tensor:
        """[frames, patches, width] in float32, on the host."""
        pixels = (np.stack(frames) / 255 - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
        with sdpa_kernel(SDPBackend.MATH):
            states = self.model(torch.from_numpy(pixels).permute(0, 3, 1, 2).to(self.device, torch.float32))
        return states.last_hidden_state[:, 1:].cpu()
