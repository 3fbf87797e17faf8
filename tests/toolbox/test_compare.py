"""compare passes sound quantizations, and lays each planted fault at the right door."""

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from headway.kernels.torch_ops import TorchOps
from tests.toolbox.writers import as_fp4, beside, tensors_in, write_adapter

MLP = "model.layers.0.mlp."
EXPERT = f"{MLP}experts.2.down_proj"


@pytest.fixture
def moe(tmp_path, toolbox):
    """Compares four fused experts with the same ones packed one by one, and then edited."""
    generator = torch.Generator().manual_seed(0)
    router, gate_up, down = (torch.randn(x, generator=generator) / 8 for x in ((4, 64), (4, 64, 64), (4, 64, 32)))
    fused = {f"{MLP}experts.gate_up_proj": gate_up.mT.contiguous(), f"{MLP}experts.down_proj": down.mT.contiguous()}
    save_file(fused | {f"{MLP}gate.weight": router}, tmp_path / "a.safetensors")
    parts = {"gate": gate_up[:, :32], "up": gate_up[:, 32:], "down": down}
    apart = {f"{MLP}experts.{at}.{part}_proj.weight": x[at] for part, x in parts.items() for at in range(4)}

    def compare(edit=dict, convention="nvfp4_modelopt", status=1):
        edit(tensors := as_fp4(apart, convention)[0] | {f"{MLP}gate.weight": router})
        save_file(tensors, tmp_path / "b.safetensors")
        paths = (tmp_path / "a.safetensors", tmp_path / "b.safetensors")
        return toolbox.json("compare", *paths, "--layer", 0, "--device", "cpu", status=status)

    return compare


def swap_nibbles(tensors):
    codes = tensors[f"{EXPERT}.weight"]
    codes.copy_(codes << 4 | codes >> 4)


def drop(prefix):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if name.startswith(prefix)]


@pytest.mark.parametrize("convention", ["nvfp4_modelopt", "mxfp4_deepseek"])
def test_a_sound_quantization_passes(moe, convention):
    found = moe(convention=convention, status=0)
    assert 0.05 < found["layers"][0]["relative_error"] < 0.13
    assert (found["verdict"], found["run"]["experts_reached"], found["run"]["kernel"]["fault"]) == ("pass", 4, None)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (swap_nibbles, "experts.2.down_proj.weight: relative error 1."),
        (lambda tensors: tensors[f"{EXPERT}.weight_scale_2"].reciprocal_(), "experts.2.down_proj.weight: relative"),
        (lambda tensors: tensors[f"{EXPERT}.weight_scale_2"].mul_(1.1), "experts.2.down_proj.weight: scaled by 1."),
        (lambda tensors: tensors[f"{EXPERT}.weight"].zero_(), "experts.2.down_proj.weight: relative error 1,"),
        (lambda tensors: tensors[f"{EXPERT}.weight_scale"].view(torch.uint8)[0, 0].fill_(127), "NaN or infinity in B"),
        (drop(EXPERT), "B is missing layers.0.mlp.experts.2.down_proj.weight"),
        (drop(f"{MLP}experts.3."), "B is missing layers.0.mlp.experts.3."),
        (drop(f"{MLP}gate."), "B is missing layers.0.mlp.gate.weight"),
    ],
)
def test_faults_in_the_weights(moe, edit, words):
    found = moe(edit)
    assert found["verdict"] == "weights"
    assert words in found["weight_faults"][0]


def test_a_wrong_scale_fails_though_its_cosine_is_high(moe):
    found = moe(lambda tensors: [x.reciprocal_() for name, x in tensors.items() if name.endswith("weight_scale_2")])
    assert min(tensor["cosine"] for tensor in found["layers"][0]["tensors"]) > 0.99
    assert not found["layers"][0]["passed"]


def crash(*arguments):
    raise RuntimeError("an illegal memory access")


@pytest.mark.parametrize(
    ("op", "broken"),
    [
        ("swiglu", lambda self, x: x.chunk(2, 1)[0] * torch.nn.functional.silu(x.chunk(2, 1)[1])),
        ("matmul", lambda self, x, weight, bias: 1.001 * x @ weight.T),
        ("dequantize", lambda self, weight, out: out.fill_(torch.nan)),
        ("dequantize", crash),
    ],
)
def test_faults_in_the_kernel(moe, monkeypatch, op, broken):
    monkeypatch.setattr(TorchOps, op, broken)
    assert moe()["verdict"] == "kernel"
    assert moe(swap_nibbles)["verdict"] == "both"


def test_a_projection_that_both_lack_is_an_error(toolbox, tmp_path):
    save_file(
        {f"{MLP}{part}_proj.weight": torch.ones(4, 4) for part in ("gate", "up")}, path := tmp_path / "a.safetensors"
    )
    assert "A is missing mlp.down_proj.weight" in toolbox.text("compare", path, path, "--layer", 0, status=1)


def test_a_whole_model_worst_first_with_a_plot(toolbox, bf16, generated, tmp_path):
    found = toolbox.json("compare", bf16, generated(), "--layer", 1, "--device", "cpu", "--plot", tmp_path / "plot.png")
    errors = [layer["relative_error"] for layer in found["layers"]]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] == 0 < errors[0] < 0.1
    assert Image.open(tmp_path / "plot.png").height > 400
    assert "FAIL" in toolbox.text("compare", bf16, generated(), "--tolerance", 0.05, "--tensor", "mlp", status=1)


def test_blocks_that_straddle_rows(toolbox, generated):
    assert toolbox.json("compare", generated("odd", nf4=False), generated("odd"), "--layer", 0, "--device", "cpu")[
        "run"
    ]


def test_the_figures_are_the_usual_ones(toolbox, tmp_path):
    a, b = torch.randn(2, 700, 800).double()
    for name, x in {"a": a, "b": (b := a + b / 2)}.items():
        save_file({"x": x}, tmp_path / f"{name}.safetensors")
    (layer,) = toolbox.json("compare", tmp_path / "a.safetensors", tmp_path / "b.safetensors", status=1)["layers"]
    wanted = [torch.cosine_similarity(a.view(-1), b.view(-1), 0), (a - b).square().mean(), (a - b).norm() / a.norm()]
    assert [layer["cosine"], layer["mse"], layer["relative_error"]] == pytest.approx(list(map(float, wanted)), rel=1e-4)


def test_an_adapter_is_laid_over_a(toolbox, bf16, tmp_path):
    merged = beside(bf16, tmp_path / "merged", write_adapter(tmp_path / "lora", tensors_in(bf16), 0))
    toolbox.json("compare", bf16, merged, status=1)
    toolbox.json("compare", bf16, merged, "--adapter", tmp_path / "lora", "--tolerance", 1e-6)


def test_real_writers_files_pass(toolbox, shared, formats):
    root, stock = shared / "robometer", formats / "tiny_qwen3vl"
    pairs = [(formats / "moe_fused.safetensors", formats / f"moe_{x}.safetensors") for x in ("mxfp4", "nvfp4")]
    pairs += [(pairs[0][1], pairs[1][1]), (stock / "hf", stock / "text-q8_0.gguf")]
    for pair in [*pairs, (root / "tiny-lerobot", root / "tiny-nf4")]:
        toolbox.json("compare", *pair, "--layer", 0, "--device", "cpu")
    toolbox.json("compare", root / "tiny-bf16", root / "tiny-lora", status=1)
