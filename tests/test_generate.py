"""Generated checkpoints stand in for Robometer-4B, so they must have its tensors, its layouts and its token counts."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from bitsandbytes.functional import quantize_4bit
from click.testing import CliRunner
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import Qwen3VLConfig, Qwen3VLModel

from benchmarks.generate import SHAPES, generate, main
from benchmarks.synthetic import weights
from benchmarks.synthetic.configs import model_config
from benchmarks.synthetic.parameters import Parameter
from benchmarks.synthetic.tokenizer import SPECIAL_PLACES, build_tokenizer

DTYPES = {torch.bfloat16: "BF16", torch.float32: "F32", torch.uint8: "U8"}


def published(shared: Path, name: str) -> Any:
    return json.loads((shared / "robometer" / "full-size" / name).read_text())


def load(folder: Path) -> weights.Tensors:
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def packed_by_bitsandbytes(name: str, weight: torch.Tensor) -> weights.Tensors:
    codes, state = quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    return {name: codes} | {f"{name}.{key}": value for key, value in state.as_dict(packed=True).items()}


@pytest.fixture(scope="module")
def full_tokenizer() -> Tokenizer:
    return build_tokenizer(SHAPES["full"].vocab_size)


@pytest.mark.parametrize("layout", ["nf4", "bf16"])
def test_the_full_shape_has_the_published_tensors(shared: Path, monkeypatch: pytest.MonkeyPatch, layout: str) -> None:
    draw_packed = weights.draw_packed
    by_size: dict[tuple[int, ...], weights.Tensors] = {}

    def pack_each_size_once(parameter: Parameter, seed: int) -> weights.Tensors:
        if parameter.size not in by_size:
            by_size[parameter.size] = draw_packed(Parameter("", parameter.size, parameter.std), seed)
        return {parameter.name + suffix: tensor for suffix, tensor in by_size[parameter.size].items()}

    monkeypatch.setattr(weights, "draw_packed", pack_each_size_once)
    monkeypatch.setattr(weights, "draw", lambda each, _: torch.empty(each.size, dtype=torch.bfloat16, device="meta"))
    stored = {
        name: (None if ".quant_state." in name else list(tensor.shape), DTYPES[tensor.dtype])
        for group in weights.stored_tensors(SHAPES["full"], nf4=layout == "nf4", seed=0)
        for name, tensor in group.items()
    }
    expected = published(shared, f"tensors_{layout}.json")["tensors"]
    assert stored == {tensor["name"]: (tensor["shape"], tensor["dtype"]) for tensor in expected}


@pytest.mark.parametrize(("nf4", "file"), [(True, "config_nf4.json"), (False, "config.json")])
def test_the_full_config_agrees_with_the_published_one(
    shared: Path, full_tokenizer: Tokenizer, nf4: bool, file: str
) -> None:
    ours, theirs = (
        json.loads(json.dumps(model_config(SHAPES["full"], full_tokenizer, nf4=nf4))),
        published(shared, file),
    )
    for tower in ("text_config", "vision_config"):
        assert ours.pop(tower).items() <= theirs[tower].items()
    assert ours.items() <= theirs.items()


def test_the_full_tokenizer_has_the_real_special_ids(shared: Path, full_tokenizer: Tokenizer) -> None:
    real = published(shared, "real_token_ids.json")["special_tokens"]
    for name in SPECIAL_PLACES:
        assert full_tokenizer.encode(name).ids == [real[name]]


def test_english_prompts_have_the_real_token_counts(shared: Path) -> None:
    tokenizer, real = build_tokenizer(SHAPES["tiny"].vocab_size), published(shared, "real_token_ids.json")
    pad = real["special_tokens"]["<|image_pad|>"]
    for name in ("single_64x64", "tiny_20x30", "ties_80x112", "odd_97x131__vs__tiny_20x30"):
        case = real["inputs"][name]
        text_tokens = len(tokenizer.encode(case["prompt"].replace("<|image_pad|>", "")).ids)
        assert text_tokens == pytest.approx(sum(token != pad for token in case["input_ids"]), abs=2), name


@pytest.mark.parametrize("shape", ["tiny", "odd"])
def test_nf4_is_bitsandbytes_quantization_of_bfloat16(tmp_path: Path, shape: str) -> None:
    packed = load(generate(tmp_path / "nf4", SHAPES[shape], seed=3))
    expected: weights.Tensors = {}
    for name, weight in load(generate(tmp_path / "bf16", SHAPES[shape], nf4=False, seed=3)).items():
        expected |= packed_by_bitsandbytes(name, weight) if f"{name}.absmax" in packed else {name: weight}
    torch.testing.assert_close({k: v for k, v in packed.items() if "inv_freq" not in k}, expected, rtol=0, atol=0)


def test_a_pooled_weight_is_packed_as_bitsandbytes_would() -> None:
    large = Parameter("weight", (2 * weights.POOL_BLOCKS, weights.BLOCK), std=0.02, packed=True)
    expected = packed_by_bitsandbytes(large.name, weights.draw(large, seed=0))
    torch.testing.assert_close(weights.draw_packed(large, seed=0), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", ["tiny", "odd"])
def test_transformers_takes_the_backbone_and_agrees_on_rotary_buffers(tmp_path: Path, shape: str) -> None:
    folder = generate(tmp_path / "bf16", SHAPES[shape], nf4=False)
    model = Qwen3VLModel(Qwen3VLConfig.from_pretrained(folder))
    model.load_state_dict({k.removeprefix("model."): v for k, v in load(folder).items() if k.startswith("model.")})

    packed = load(generate(tmp_path / "nf4", SHAPES[shape]))
    for tower in ("visual", "language_model"):
        (ours,) = (v for k, v in packed.items() if tower in k and k.endswith(".inv_freq"))
        (theirs,) = (v for k, v in model.named_buffers() if tower in k and k.endswith(".inv_freq"))
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=0)


def test_the_index_names_the_shard_of_each_tensor(tmp_path: Path) -> None:
    generate(tmp_path, SHAPES["tiny"])  # Its single file must not outlive the second call.
    generate(tmp_path, SHAPES["tiny"], nf4=False)
    found = {name: file.name for file in tmp_path.glob("*.safetensors") for name in load_file(file)}
    assert json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"] == found
    assert len(set(found.values())) == 2


def test_the_seed_decides_the_files(tmp_path: Path) -> None:
    first, again, other = (
        {file.name: file.read_bytes() for file in generate(tmp_path / str(run), SHAPES["odd"], seed=seed).iterdir()}
        for run, seed in enumerate((1, 1, 2))
    )
    assert first == again
    assert [name for name in first if first[name] != other[name]] == ["model.safetensors"]


def test_the_command_overwrites_nothing(tmp_path: Path) -> None:
    arguments = [str(tmp_path), "--shape", "tiny"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    before = (tmp_path / "model.safetensors").read_bytes()
    refusal = CliRunner().invoke(main, [*arguments, "--seed", "1"])
    assert refusal.exit_code == 2
    assert "not empty" in refusal.output
    assert (tmp_path / "model.safetensors").read_bytes() == before
