"""What Headway is compared with. Each is timed on its forward alone, with its inputs already on the device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.measure import Bench
from headway.checkpoint.weights import decoded
from headway.models.loading import Model
from headway.models.prompt import Prompt
from headway.models.qwen3_vl.config import Config
from headway.models.reference.qwen3_vl import ReferenceQwen3VL
from headway.models.reference.shells import under

Fresh = Callable[[], Sequence[Sequence[Prompt]]]
"""Gives batches of prompts."""


class Transformers:
    def __init__(self, bench: Bench, model: Model, fastest: bool) -> None:
        """The reference path, or else plain weights in the compute type with the best attention there is."""
        self.bench, self.fastest, weights = bench, fastest, under("model.", model.weights)
        if fastest:
            weights = {name: decoded(weight, model.dtype).to(model.device) for name, weight in weights.items()}
        self.path = ReferenceQwen3VL(model.family.config.model_dump(), weights, model.device, model.dtype)
        if fastest:
            table = decoded(weights["language_model.embed_tokens.weight"])
            self.path.model.set_input_embeddings(nn.Embedding.from_pretrained(table))
            if bench.gpu and find_spec("flash_attn"):  # Otherwise torch's own flash attention runs.
                self.path.model.set_attn_implementation("flash_attention_2")

    def compile(self) -> None:
        for layer in (*self.path.model.visual.blocks, *self.path.model.language_model.layers):
            layer.compile(dynamic=False)

    @torch.no_grad()
    def milliseconds(self, fresh: Fresh, long: bool = False) -> float:
        def run(batches: list[tuple[dict[str, Tensor], Tensor]]) -> None:
            with nullcontext() if self.fastest else sdpa_kernel(SDPBackend.MATH):
                for arguments, read in batches:
                    self.path.model(**arguments).last_hidden_state[read].cpu()

        return self.bench.milliseconds(lambda: [self.path.inputs(batch) for batch in fresh()], run, long)


def matmul_rate(bench: Bench, multiply: Callable[[Tensor, Tensor, None], Tensor]) -> float:
    """Operations a millisecond in one large matmul: the better of torch's default and Headway's own choice."""
    side = 8192 if bench.gpu else 2048
    a, b = torch.randn(2, side, side, device=bench.device).to(bench.dtype)
    ways = [lambda _: a @ b.T, lambda _: multiply(a, b, None)]
    return 2 * side**3 / min(bench.milliseconds(lambda: None, way) for way in ways)


def operations(model: Model, prompt: Prompt) -> float:
    """The multiplications and additions in one pass over `prompt`."""
    config, backbone = model.family.config, model.family.backbone
    assert isinstance(config, Config)
    text, vision = config.text_config, config.vision_config

    def weights(*parts: str) -> int:
        return sum(x.numel() for name, x in model.weights.items() if len(x.shape) > 1 and any(p in name for p in parts))

    tokens = sum(map(backbone.tokens, prompt))
    total = 2 * tokens * weights(".layers.")
    total += 2 * tokens**2 * text.num_attention_heads * text.head_dim * text.num_hidden_layers
    for merged in (backbone.frame_tokens(segment.frame.size) for segment in prompt if segment.frame):
        patches = merged * vision.spatial_merge_size**2
        total += 2 * patches * weights(".blocks.", "patch_embed") + 2 * merged * weights("merger")
        total += 4 * patches**2 * vision.hidden_size * vision.depth
    return total
