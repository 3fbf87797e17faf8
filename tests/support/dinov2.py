"""A DINOv2 checkpoint with random weights."""

import json

import torch
from safetensors.torch import save_file

from headway.models.dinov2 import Config, Dinov2

CONFIG = {
    "model_type": "dinov2",
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 126,
    "patch_size": 14,
}


def generate_dinov2(folder):
    random = torch.Generator().manual_seed(0)
    tensors = {}
    for name, tensor in Dinov2(Config(**CONFIG)).state_dict().items():
        values = torch.randn(tensor.shape, generator=random)
        if name.endswith("weight"):
            tensors[name] = 1 + 0.1 * values if tensor.ndim == 1 else values / tensor[0].numel() ** 0.5
        else:
            tensors[name] = 0.3 * values
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder
