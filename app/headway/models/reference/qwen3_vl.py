"""Qwen3-VL as transformers runs it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import Qwen3VLConfig, Qwen3VLModel
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from headway.checkpoint.weights import Weight, decoded, rows_of
from headway.media.frames import Pixels
from headway.models.prompt import Prompt
from headway.models.reference.shells import fill


class _HostLookup(nn.Module):
    def __init__(self, table: Weight, dtype: torch.dtype) -> None:
        super().__init__()
        self.table, self.dtype = table, dtype

    def forward(self, ids: Tensor) -> Tensor:
        return rows_of(self.table, ids.cpu().flatten()).view(*ids.shape, -1).to(ids.device, self.dtype)


class ReferenceQwen3VL:
    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Weight],
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        text, vision = dict(config["text_config"]), dict(config["vision_config"])
        del vision["rope_parameters"]
        text["use_cache"] = False
        self.device, self.image_token = device, config["image_token_id"]
        tokens = {name: value for name, value in config.items() if name.endswith("_token_id")}
        own = Qwen3VLConfig(text_config=text, vision_config=vision, video_token_id=-1, **tokens)
        with torch.device("meta"):
            self.model = Qwen3VLModel._from_config(own, attn_implementation="sdpa")
        self.model.set_input_embeddings(_HostLookup(weights["language_model.embed_tokens.weight"], dtype))
        fill(self.model, weights, device, dtype)
        self._compute_rotaries()
        if "language_model.control" in weights:
            directions = decoded(weights["language_model.control"], dtype)
            for layer, direction in zip(self.model.language_model.layers, directions, strict=True):
                layer.register_forward_hook(lambda _layer, _inputs, output, by=direction: output + by)
        self.processor = Qwen2VLImageProcessorPil(
            do_resize=False,
            image_mean=[0.5] * 3,
            image_std=[0.5] * 3,
            patch_size=vision["patch_size"],
            merge_size=vision["spatial_merge_size"],
            temporal_patch_size=vision["temporal_patch_size"],
        )
        self.factor = vision["patch_size"] * vision["spatial_merge_size"]

    def _compute_rotaries(self) -> None:
        """From the config, never from the file, so that a damaged stored buffer makes the two paths differ."""
        for path, module in list(self.model.named_modules()):
            if hasattr(module, "inv_freq"):
                arguments = (module.config,) if hasattr(module, "config") else (module.dim, module.theta)
                self.model.set_submodule(path, type(module)(*arguments).to(self.device))

    def _patches(self, images: Sequence[Pixels]) -> dict[str, Tensor]:
        """Qwen3-VL takes each group of a video's frames as one image, whose patches differ between time slots."""
        process = partial(self.processor, input_data_format="channels_last", return_tensors="pt")
        if images[0].ndim == 3:
            return dict(process(images=images))
        slots = [process(images=list(pictures)) for pictures in zip(*images, strict=True)]
        patches = [slot["pixel_values"].unflatten(1, (3, len(slots), -1))[:, :, 0] for slot in slots]
        return dict(slots[0], pixel_values=torch.stack(patches, 2).flatten(1))

    def inputs(self, prompts: Sequence[Prompt]) -> tuple[dict[str, Tensor], Tensor]:
        """The model's arguments for prompts of one length, and a mask of the tokens that are read."""
        rows, reads, images = [], [], []
        for prompt in prompts:
            ids: list[int] = []
            for before, frame, after, read in prompt:
                pads = [self.image_token] * (frame.size[0] * frame.size[1] // self.factor**2 if frame else 0)
                ids += [*before, *pads, *after]
                images += [frame.pixels()] if frame else []
                reads += [False] * (len(before) + len(pads) + len(after) - 1) + [read]
            rows.append(ids)
        input_ids = torch.tensor(rows)
        arguments = {"input_ids": input_ids, "mm_token_type_ids": (input_ids == self.image_token).int()}
        arguments |= self._patches(images)
        mask = torch.tensor(reads, device=self.device).view(input_ids.shape)
        return {name: value.to(self.device) for name, value in arguments.items()}, mask

    @torch.no_grad()
    def hidden(self, prompts: Sequence[Prompt]) -> Tensor:
        """The states after the final norm, at the end of each segment that is read."""
        arguments, mask = self.inputs(prompts)
        with sdpa_kernel(SDPBackend.MATH):
            return self.model(**arguments).last_hidden_state[mask]
