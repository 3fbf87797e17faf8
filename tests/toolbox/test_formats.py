"""Each format decodes to what its own library gives, and a damaged file is refused by name."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from headway.checkpoint.adapter import with_adapter
from headway.checkpoint.fp4 import Tables
from headway.checkpoint.ggml_blocks import DECODERS
from headway.checkpoint.source import Source
from headway.checkpoint.weights import decoded, rows_of
from headway.errors import CheckpointError
from headway.toolbox.comparison import comparable
from headway.toolbox.feed_forward import FeedForward, from_decoded
from headway.toolbox.opening import Checkpoint
from tests.toolbox.writers import FP4, pack_fp4, tensors_in, write_adapter, write_gguf

FILES = [f"bnb_{kind}{double}" for kind in ("nf4", "fp4") for double in ("", "_double")]
FILES += ["nvfp4_modelopt", "nvfp4_compressed_tensors", "mxfp4_compressed_tensors", "mxfp4_deepseek", "mxfp4_gpt_oss"]


def stored(path):
    return Checkpoint.open(str(path)).stored


def assert_decodes(entry, wanted):
    """Whole and by rows. On the meta device a decoder fails if it reads a value or uses a tensor left on the host."""
    weight, ids = entry.load(), torch.tensor([len(wanted) - 1, 0])
    torch.testing.assert_close(decoded(weight).float(), wanted.float(), rtol=0, atol=0, equal_nan=True)
    assert torch.equal(rows_of(entry.load(mapped=True), ids).float().nan_to_num(), wanted[ids].float().nan_to_num())
    assert decoded(weight.to(torch.device("meta")), torch.bfloat16).shape == wanted.shape


@pytest.mark.parametrize("stem", FILES)
def test_four_bit_fixtures(formats, known, stem):
    entries = stored(formats / f"{stem}.safetensors")
    found = {f"{stem}.{name.removesuffix('.weight')}": entry for name, entry in entries.items()}
    assert found.keys() == {key for key in known if key.startswith(f"{stem}.")}
    for key, entry in found.items():
        assert_decodes(entry, known[key])
        if not key.endswith(".odd"):  # For that, bitsandbytes would spend seconds compiling.
            assert torch.equal(entry.load().by_library().float(), known[key].float())


def test_ggml_fixtures(formats, known):
    entries = stored(formats / "ggml_types.gguf")
    assert len(entries) == 8
    for name, entry in entries.items():
        assert_decodes(entry, known[f"ggml.{name}"])


def test_scale_tables(known):
    for kind, table in {"nvfp4": "e4m3", "mxfp4": "e8m0"}.items():
        torch.testing.assert_close(Tables.of(kind).scales, known[f"table.{table}"], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("convention", FP4)
def test_fp4_over_many_chunks(tmp_path, convention):
    parts, values = pack_fp4("proj", torch.randn(1100, 256), convention)
    save_file(parts, tmp_path / "one.safetensors")
    ((name, entry),) = stored(tmp_path / "one.safetensors").items()
    assert name == "proj.weight"
    assert_decodes(entry, values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", DECODERS)
def test_any_bytes_decode_as_in_the_gguf_library(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    data = np.random.default_rng(0).integers(0, 256, (40, 3 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    wanted = torch.from_numpy(gguf.dequantize(data, kind))
    if name == "mxfp4":  # The library misses that this scale is NaN.
        data[0, 0] = 255
        wanted.view(-1, 32)[torch.from_numpy(data.reshape(-1, 17)[:, 0] == 255)] = torch.nan
    assert_decodes(stored(write_gguf(tmp_path / "x.gguf", "any", tensors={"x": (data, kind)}))["x"], wanted)


@pytest.mark.parametrize("stem", ["per_expert", "fused", "fused_transposed", "mxfp4", "nvfp4"])
def test_mixtures_of_experts(formats, known, stem):
    block = FeedForward(comparable(Checkpoint.open(str(formats / f"moe_{stem}.safetensors"))), 0, "A")
    routing = block.route(known["moe.input"], 2)
    assert torch.equal(routing[1], known["moe.top_k_index"])
    wanted = known[f"moe.output_{stem}" if "fp4" in stem else "moe.output"]
    torch.testing.assert_close(block.run(known["moe.input"], routing, from_decoded), wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["plain", "rslora_patterns", "dora_modules_to_save"])
def test_adapters_merge_as_in_peft(formats, name):
    base, wanted = stored(formats / "tiny_qwen3vl/hf"), load_file(formats / f"lora/{name}/merged.safetensors")
    entries = with_adapter(base, Source(formats / "lora" / name))
    assert {key for key, entry in entries.items() if entry is not base[key]} == wanted.keys()
    for key, tensor in wanted.items():
        torch.testing.assert_close(decoded(entries[key].load()), tensor, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("config", "edit", "words"),
    [
        ({"peft_type": "IA3"}, None, "peft_type"),
        ({"init_lora_weights": "pissa"}, None, "init_lora_weights"),
        ({"alora_invocation_tokens": [1]}, None, "alora_invocation_tokens"),
        ({"an_option_of_a_later_peft": True}, None, "an_option_of_a_later_peft"),
        ({"rank_pattern": {"(": 2}}, None, "rank_pattern"),
        ({"r": 8}, None, "rank 8 needs"),
        ({"modules_to_save": ["language_model.norm"]}, None, "model.language_model.norm.weight"),
        ({}, lambda name: None if "0.mlp.down_proj.lora_B" in name else name, "missing its tensor"),
        ({}, lambda name: name.replace("layers.3", "layers.7"), "not in the base (4)"),
        ({}, lambda name: None, "holds no tensors"),
    ],
)
def test_an_adapter_that_would_be_misapplied_is_refused(tmp_path, bf16, config, edit, words):
    write_adapter(tmp_path / "lora", tensors_in(bf16), 0, **config)
    if edit:
        path = tmp_path / "lora/adapter_model.safetensors"
        save_file({edit(name): x.clone() for name, x in load_file(path).items() if edit(name)}, path)
    with pytest.raises(CheckpointError) as caught:
        with_adapter(stored(bf16), Source(tmp_path / "lora"))
    assert words in caught.value.detail


def test_a_packed_weight_with_a_bad_part_is_refused(tmp_path, toolbox):
    parts, path = pack_fp4("proj", torch.randn(4, 64), "nvfp4_modelopt")[0], tmp_path / "x.safetensors"
    save_file({name: x for name, x in parts.items() if name != "proj.weight_scale_2"}, path)
    assert "missing its tensor proj.weight_scale_2" in toolbox.error("inspect", path)
    save_file(parts | {"proj.weight": parts["proj.weight"][:, :16].clone()}, path)
    assert "proj.weight is misshapen" in toolbox.error("inspect", path)


def test_damaged_files_get_clear_errors(tmp_path, toolbox, bf16):
    folder = shutil.copytree(bf16, tmp_path / "copy")
    shard, index = min(folder.glob("model-*")), folder / "model.safetensors.index.json"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard} is truncated" in toolbox.error("inspect", folder)
    shard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert "git lfs pull" in toolbox.error("diff", bf16, folder)
    shutil.copy(shard, tmp_path / "pointer.gguf")
    assert "git lfs pull" in toolbox.error("inspect", tmp_path / "pointer.gguf")
    torch.save({}, shard)
    assert "is a pickle" in toolbox.error("compare", bf16, folder)
    (tmp_path / "old").mkdir()
    torch.save({}, tmp_path / "old/pytorch_model.bin")
    for path in ("old", "old/pytorch_model.bin"):
        assert "pytorch_model.bin is a pickle" in toolbox.error("inspect", tmp_path / path)
    index.write_text(json.dumps({"weight_map": {"x": "../x.safetensors"}}))
    assert "points outside its folder" in toolbox.error("inspect", folder)


def test_a_gguf_cut_anywhere_is_refused(tmp_path, toolbox):
    fields = {"words": ["a", "bc"], "numbers": [1, 2]}
    whole = write_gguf(tmp_path / "x.gguf", "any", fields, {"x": np.ones((2, 8), np.float32)}).read_bytes()
    for length in range(0, len(whole), 3):
        (tmp_path / "x.gguf").write_bytes(whole[:length])
        assert "is truncated" in toolbox.error("inspect", tmp_path / "x.gguf")


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    save_file({"x": torch.ones(4)}, tmp_path / "x.safetensors")
    entry = stored(tmp_path / "x.safetensors")["x"]
    save_file({"x": torch.ones(9)}, tmp_path / "x.safetensors")
    with pytest.raises(CheckpointError, match="changed while"):
        entry.load()


@pytest.mark.parametrize(
    "change",
    [{"quant_type": "int4"}, {"blocksize": 48}, {"shape": [8]}, {"shape": [-8, -8]}, {"nested_offset": "0"}],
)
def test_a_4_bit_state_that_is_not_understood_is_refused(toolbox, tmp_path, change):
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float32", "shape": [8, 8]} | change
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    save_file({"x.weight.quant_state.bitsandbytes__nf4": text}, tmp_path / "model.safetensors")
    assert "not a 4-bit state" in toolbox.error("inspect", tmp_path)
