"""Writes a generated checkpoint in other formats. It shares no code with the readers."""

import json
import re
import resource
import shutil
from contextlib import contextmanager

import gguf
import numpy as np
import torch
from safetensors.torch import load_file, save_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
FP4 = ("nvfp4_modelopt", "nvfp4_compressed", "mxfp4_compressed", "mxfp4_deepseek", "mxfp4_gpt_oss")
PROJECTION = re.compile(r".*(layers\.\d+\..*_proj|mlp\.linear_fc\d)\.weight")


def tensors_in(folder):
    return {name: x.clone() for shard in folder.glob("model*.safetensors") for name, x in load_file(shard).items()}


def beside(source, folder, tensors):
    """A checkpoint with `source`'s other files."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("model*"))
    save_file({name: x.contiguous() for name, x in tensors.items()}, folder / "model.safetensors")
    return folder


def pack_fp4(layer, weight, convention):
    """The stored tensors of one layer, and the values that they stand for."""
    nvidia = convention.startswith("nvfp4")
    blocks = weight.float().unflatten(-1, (-1, 16 if nvidia else 32))
    peak = blocks.abs().amax(-1).clamp(min=1e-9)
    if nvidia:
        overall = peak.max() / (6 * 448)
        scale = (peak / 6 / overall).to(torch.float8_e4m3fn)
        step = scale.float() * overall if convention == "nvfp4_modelopt" else scale.float() / (1 / overall)
    else:
        scale = ((peak / 6).log2().ceil() + 127).to(torch.uint8)
        step = 2.0 ** (scale.float() - 127)
    nearest = ((blocks / step[..., None]).abs()[..., None] - E2M1).abs().argmin(-1)
    values = (E2M1[nearest].copysign(blocks) * step[..., None]).flatten(-2)
    codes = (nearest + 8 * blocks.signbit()).flatten(-2).to(torch.uint8)
    packed = codes[..., 0::2] | codes[..., 1::2] << 4
    if convention == "nvfp4_modelopt":
        parts = {"weight": packed, "weight_scale": scale, "weight_scale_2": overall, "input_scale": torch.ones(())}
    elif convention == "nvfp4_compressed":
        parts = {"weight_packed": packed, "weight_scale": scale, "weight_global_scale": (1 / overall)[None]}
        values = values.bfloat16()
    elif convention == "mxfp4_compressed":
        parts = {"weight_packed": packed, "weight_scale": scale}
    elif convention == "mxfp4_deepseek":
        parts = {"weight": packed.view(torch.int8), "scale": scale.view(torch.float8_e8m0fnu)}
    else:
        parts = {"weight_blocks": packed.unflatten(-1, (-1, 16)), "weight_scales": scale}
    return {f"{layer}.{part}": x for part, x in parts.items()}, values


def as_fp4(tensors, convention):
    """The stored tensors, and the same weights decoded."""
    stored, values = {}, dict(tensors)
    for name, tensor in tensors.items():
        parts = {name: tensor}
        if PROJECTION.fullmatch(name):
            parts, values[name] = pack_fp4(name.removesuffix(".weight"), tensor, convention)
        stored |= parts
    return stored, values


def write_gguf(path, architecture, fields=(), tensors=()):
    """A tensor is an array, or the bytes and type of a packed one."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in dict(fields).items():
        add = {list: writer.add_array, str: writer.add_string, float: writer.add_float32, int: writer.add_uint32}
        add[type(value)](key, value)
    for name, tensor in dict(tensors).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _text_fields(source, text):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokens = {at: (token, 1) for token, at in tokenizer["model"]["vocab"].items()}
    # As in a GGUF made with the base model's tokenizer, which lacks Robometer's five tokens.
    tokens |= {token["id"]: (token["content"], 3) for token in tokenizer["added_tokens"][:-5]}
    names, types = zip(*(tokens.get(at, (f"[PAD{at}]", 5)) for at in range(text["vocab_size"])), strict=True)
    rope = text.get("rope_parameters") or text["rope_scaling"] | {"rope_theta": text["rope_theta"]}
    return {
        "qwen3vl.block_count": text["num_hidden_layers"],
        "qwen3vl.context_length": text["max_position_embeddings"],
        "qwen3vl.embedding_length": text["hidden_size"],
        "qwen3vl.feed_forward_length": text["intermediate_size"],
        "qwen3vl.attention.head_count": text["num_attention_heads"],
        "qwen3vl.attention.head_count_kv": text["num_key_value_heads"],
        "qwen3vl.attention.key_length": text["head_dim"],
        "qwen3vl.attention.layer_norm_rms_epsilon": text["rms_norm_eps"],
        "qwen3vl.rope.dimension_sections": [*rope["mrope_section"], 0],
        "qwen3vl.rope.freq_base": float(rope["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": list(names),
        "tokenizer.ggml.token_type": list(types),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
    }


def _vision_fields(vision):
    fields = {
        "block_count": vision["depth"],
        "embedding_length": vision["hidden_size"],
        "feed_forward_length": vision["intermediate_size"],
        "projection_dim": vision["out_hidden_size"],
        "attention.head_count": vision["num_heads"],
        "patch_size": vision["patch_size"],
        "spatial_merge_size": vision["spatial_merge_size"],
        "is_deepstack_layers": [at in vision["deepstack_visual_indexes"] for at in range(vision["depth"])],
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    return {f"clip.vision.{key}": value for key, value in fields.items()} | {"clip.projector_type": "qwen3vl_merger"}


def _vision_name(name, taps):
    name = re.sub(r"deepstack_merger_list\.(\d+)\.(linear_)?", lambda m: f"v.deepstack.{taps[int(m[1])]}.", name)
    renames = "blocks v.blk,norm1 ln1,norm2 ln2,attn.qkv attn_qkv,attn.proj attn_out,mlp.linear_fc1 ffn_up,"
    renames += "mlp.linear_fc2 ffn_down,merger.norm v.post_ln,merger.linear_fc1 mm.0,merger.linear_fc2 mm.2,"
    for pair in (renames + "pos_embed v.position_embd,patch_embed.proj v.patch_embd").split(","):
        name = name.replace(*pair.split())
    return name


def as_gguf(source, folder, kinds):
    """Write the pair and the heads, packing the matrices as `kinds` in turn. Returns the same weights decoded."""
    folder.mkdir()
    config, values = json.loads((source / "config.json").read_text()), tensors_in(source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3VL, config["text_config"]["num_hidden_layers"])
    text, vision, heads = {}, {}, {}
    for at, (name, tensor) in enumerate(sorted(values.items())):
        stored = tensor.float().numpy()
        if PROJECTION.fullmatch(name) or "embed_tokens" in name:
            kind = gguf.GGMLQuantizationType[kinds[at % len(kinds)]]
            stored = gguf.quantize(stored, kind), kind
            values[name] = torch.from_numpy(gguf.dequantize(*stored))
        if name.startswith("model.language_model."):
            text[names.get_name(name.replace("language_model.", ""), (".weight",))] = stored
        elif name.startswith("model.visual."):
            taps = config["vision_config"]["deepstack_visual_indexes"]
            vision[_vision_name(name.removeprefix("model.visual."), taps)] = stored
        else:
            heads[name] = tensor
    frames = np.moveaxis(vision["v.patch_embd.weight"], 2, 0).copy()
    vision["v.patch_embd.weight"], vision["v.patch_embd.weight.1"] = frames
    write_gguf(folder / "text.gguf", "qwen3vl", _text_fields(source, config["text_config"]), text)
    write_gguf(folder / "mmproj.gguf", "clip", _vision_fields(config["vision_config"]), vision)
    save_file(heads, folder / "heads.safetensors")
    return values


def write_adapter(folder, base, seed, **config):
    """A LoRA of rank 4 and scale 2 on each q_proj and down_proj. Returns `base` with it merged."""
    generator, stored, merged = torch.Generator().manual_seed(seed), {}, dict(base)
    for name in sorted(name for name in base if name.endswith(("q_proj.weight", "down_proj.weight"))):
        rows, width = base[name].shape
        down, up = (0.05 * torch.randn(shape, generator=generator) for shape in ((4, width), (rows, 4)))
        layer = f"base_model.model.{name.removesuffix('.weight')}"
        stored |= {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}
        merged[name] = base[name].float() + 2 * up @ down
        if config.get("use_dora"):
            stored[f"{layer}.lora_magnitude_vector"] = lengths = 0.5 + torch.rand(rows, generator=generator)
            merged[name] *= (lengths / merged[name].norm(dim=1))[:, None]
    folder.mkdir()
    save_file(stored, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 8} | config))
    return merged


def write_vector(path, width=128, layers=(1, 3)):
    directions = {f"direction.{at}": np.random.default_rng(at).normal(size=width).astype(np.float32) for at in layers}
    return write_gguf(path, "controlvector", {"controlvector.model_hint": "qwen3vl"}, directions)


@contextmanager
def full_disk():
    """No file grows past half a megabyte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
