"""A model in GGUF, seen as transformers would store it. Qwen3-VL is a pair: the text model and its mmproj."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gguf

from headway.checkpoint.ggml import read_gguf
from headway.checkpoint.gguf_names import TEXT_ARCHITECTURES, text_modules, vision_modules
from headway.checkpoint.lazy import torch
from headway.checkpoint.weights import Entries, Entry
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from torch import Tensor

SPLIT = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
PATCHES = "v.patch_embd.weight"
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""What `tokenizer.ggml.pre: qwen2` stands for."""


def _is_mmproj(path: Path) -> bool:
    return "mmproj" in path.name.lower()


def only_model(folder: Path) -> Path:
    """The model in a folder of GGUF files, if there is no choice to make."""
    files = sorted(folder.glob("*.gguf"))
    models = [x for x in files if not _is_mmproj(x) and not ((part := SPLIT.search(x.name)) and int(part[1]) > 1)]
    if len(models) != 1:
        raise CheckpointError(f"{folder} has {', '.join(x.name for x in files)}. Name the text model's file.")
    return models[0]


def _splits(path: Path) -> list[Path]:
    if not (part := SPLIT.search(path.name)):
        return [path]
    return [path.with_name(SPLIT.sub(f"-{n + 1:05}-of-{part[2]}.gguf", path.name)) for n in range(int(part[2]))]


def _stack_patches(frames: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(frames.values()), 2)


class GgufModel:
    def __init__(self, path: Path, mmproj: Path | None) -> None:
        """With no `mmproj`, a Qwen3-VL text model is paired with the one beside it, if there is just one."""
        self.path, self.paths = path, _splits(path)
        files = [read_gguf(path) for path in self.paths]
        self.fields, self.architecture = files[0].fields, files[0].fields.get("general.architecture")
        self._beside = sorted(filter(_is_mmproj, path.parent.glob("*.gguf")))
        if self.architecture in ("qwen3vl", "qwen3vlmoe"):
            self.paths += [mmproj] if mmproj else self._beside if len(self._beside) == 1 else []
        if len(self.paths) > len(files):
            files.append(vision := read_gguf(self.paths[-1]))
            self.fields = vision.fields | self.fields
            if not self.has_vision:
                raise CheckpointError(f"{self.paths[-1]} is not a Qwen3-VL mmproj. Name the right one as `mmproj`.")
        self._stored = {name: entry for file in files for name, entry in file.entries.items()}
        self.documents: dict[str, Callable[[], dict[str, Any]]] = {
            "config.json": self._config,
            "tokenizer.json": self._tokenizer,
            "preprocessor_config.json": self._preprocessor,
        }
        """Makes each of transformers' files from the metadata."""

    @property
    def has_vision(self) -> bool:
        return self.fields.get("clip.projector_type") == "qwen3vl_merger"

    def _field(self, key: str) -> Any:
        if key not in self.fields:
            raise CheckpointError(f"{self.path} is not a whole model: the metadata lacks {key}.")
        return self.fields[key]

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.entries:
            raise CheckpointError(f"{self.path} is not a whole model: it is missing the tensor {name}.")
        return self.entries[name].shape

    @property
    def _taps(self) -> list[int]:
        return [block for block, read in enumerate(self._field("clip.vision.is_deepstack_layers")) if read]

    @cached_property
    def entries(self) -> Entries:
        """A tensor that the name maps do not know keeps ggml's name."""
        stored = dict(self._stored)
        modules: dict[str, str] = {}
        if self.architecture in TEXT_ARCHITECTURES:
            modules |= text_modules(self.architecture, self._field(f"{self.architecture}.block_count"))
        if self.has_vision:
            modules |= vision_modules(self._field("clip.vision.block_count"), self._taps)
            first, second = stored.get(PATCHES), stored.get(f"{PATCHES}.1")
            if first and second and first.shape == second.shape:
                shape, parts = (*first.shape[:2], 2, *first.shape[2:]), stored.pop(f"{PATCHES}.1").parts
                stored[PATCHES] = Entry(shape, first.format, {**first.parts, ".1": parts[""]}, _stack_patches)
        names = (name.rpartition(".") for name in stored)
        return {modules.get(module, module) + dot + leaf: stored[module + dot + leaf] for module, dot, leaf in names}

    def _config(self) -> dict[str, Any]:
        if self.architecture != "qwen3vl":
            raise CheckpointError(
                f"{self.path} has the architecture {self.architecture}. Of GGUF, Headway serves qwen3vl: name the "
                "text model's file."
            )
        if not self.has_vision:
            found = ", ".join(path.name for path in self._beside) or "none"
            raise CheckpointError(f"{self.path} needs its vision half. Set `mmproj` to that file (beside it: {found}).")
        marks = {"image": "<|image_pad|>", "vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
        tokens = self._field("tokenizer.ggml.tokens")
        return {f"{name}_token_id": tokens.index(mark) for name, mark in marks.items() if mark in tokens} | {
            "model_type": "qwen3_vl",
            "tie_word_embeddings": "lm_head.weight" not in self.entries,
            "text_config": self._text_config(),
            "vision_config": self._vision_config(),
        }

    def _text_config(self) -> dict[str, Any]:
        keys = {
            "hidden_size": "embedding_length",
            "intermediate_size": "feed_forward_length",
            "num_hidden_layers": "block_count",
            "num_attention_heads": "attention.head_count",
            "num_key_value_heads": "attention.head_count_kv",
            "head_dim": "attention.key_length",
            "max_position_embeddings": "context_length",
        }
        scaling = self.fields.get("qwen3vl.rope.scaling.type", "none")
        return {name: self._field(f"qwen3vl.{key}") for name, key in keys.items()} | {
            "vocab_size": self._shape("model.language_model.embed_tokens.weight")[0],
            "rms_norm_eps": float(f"{self._field('qwen3vl.attention.layer_norm_rms_epsilon'):.7g}"),
            "attention_bias": "blk.0.attn_q.bias" in self._stored,
            "rope_parameters": {
                "rope_type": "default" if scaling == "none" else scaling,
                "rope_theta": self._field("qwen3vl.rope.freq_base"),
                "mrope_section": self._field("qwen3vl.rope.dimension_sections")[:3],
                "mrope_interleaved": True,
            },
        }

    def _vision_config(self) -> dict[str, Any]:
        keys = {
            "depth": "block_count",
            "hidden_size": "embedding_length",
            "intermediate_size": "feed_forward_length",
            "out_hidden_size": "projection_dim",
            "num_heads": "attention.head_count",
            "patch_size": "patch_size",
            "spatial_merge_size": "spatial_merge_size",
        }
        return {name: self._field(f"clip.vision.{key}") for name, key in keys.items()} | {
            "num_position_embeddings": self._shape("model.visual.pos_embed.weight")[0],
            "deepstack_visual_indexes": self._taps,
            "temporal_patch_size": 2,
        }

    def _preprocessor(self) -> dict[str, Any]:
        return {name: self._field(f"clip.vision.{name}") for name in ("image_mean", "image_std")}

    def _tokenizer(self) -> dict[str, Any]:
        kind = self._field("tokenizer.ggml.model"), self._field("tokenizer.ggml.pre")
        if kind != ("gpt2", "qwen2"):
            raise CheckpointError(f"The tokenizer in {self.path} is {'/'.join(kind)}, not gpt2/qwen2. Set `base`.")
        vocabulary, added, types = {}, [], self._field("tokenizer.ggml.token_type")
        # The converter fills the list up to the embedding's rows with UNUSED tokens, which the tokenizer never had.
        for at, (token, type_) in enumerate(zip(self._field("tokenizer.ggml.tokens"), types, strict=False)):
            if type_ == gguf.TokenType.NORMAL:
                vocabulary[token] = at
            elif type_ != gguf.TokenType.UNUSED:
                flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
                added.append({"id": at, "content": token, "special": type_ == gguf.TokenType.CONTROL, **flags})
        words = {"type": "Split", "pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated", "invert": False}
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {
            "version": "1.0",
            "added_tokens": added,
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, byte_level]},
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": self._field("tokenizer.ggml.merges")},
        }
