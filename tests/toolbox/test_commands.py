"""inspect, diff and vector."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support.checkpoints import changed
from tests.support.server import headway
from tests.toolbox.writers import as_fp4, as_gguf, beside, tensors_in, write_adapter, write_vector

TEXT = "model.language_model."
EMBEDDING = f"{TEXT}embed_tokens.weight"


def test_inspect_counts_what_is_stored(toolbox, generated, bf16):
    tensors, found = tensors_in(generated()), toolbox.json("inspect", generated())
    assert (found["model"], found["layers"]) == ("Robometer", 4)
    assert found["parameters"] == sum(x.numel() for x in tensors_in(bf16).values())
    assert found["bytes"] == sum(x.nbytes for x in tensors.values())
    assert found["vram"]["weights"] == found["bytes"] - tensors[EMBEDDING].nbytes
    packed = {share["format"]: share["tensors"] for share in found["formats"]}["nf4"]
    assert packed == sum(name.endswith(".absmax") for name in tensors)
    assert "2 shards" in toolbox.text("inspect", bf16)


def test_inspect_and_diff_need_no_torch_or_pydantic(generated, bf16, tmp_path):
    as_gguf(bf16, tmp_path / "gguf", ["Q8_0"])
    commands = [["inspect", generated()], ["inspect", tmp_path / "gguf", "--list"], ["diff", bf16, bf16]]
    lines = [f"main({['checkpoint', *map(str, words)]}, standalone_mode=False)" for words in commands]
    script = "\n".join(
        ["import sys; from headway.cli import main", *lines, "assert not {'torch', 'pydantic'} & {*sys.modules}"]
    )
    assert (
        "0 changed" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.decode()
    )


def test_an_error_is_one_line_and_a_status(tmp_path):
    result = headway(tmp_path, "checkpoint", "inspect", "./absent")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_inspect_reads_a_part(toolbox, bf16, tmp_path):
    values = as_gguf(bf16, tmp_path / "gguf", ["Q4_0"])
    rows = toolbox.json("inspect", tmp_path / "gguf", "--rows", "7,0-1")["tensors"][EMBEDDING]["rows"]
    assert rows == {str(at): values[EMBEDDING][at].tolist() for at in (7, 0, 1)}
    assert set(toolbox.json("inspect", bf16, "--layer", 1)["tensors"]) == {x for x in values if "layers.1." in x}
    ((name, facts),) = toolbox.json("inspect", tmp_path / "gguf", "--layer", 2, "--tensor", "q_proj")["tensors"].items()
    assert (facts["format"], facts["max"]) == ("q4_0", values[name].max().item())
    assert facts["rms"] == pytest.approx(values[name].square().mean().sqrt().item())
    assert "layers are 0 to 3" in toolbox.error("inspect", bf16, "--layer", 4)
    assert "No tensor matches" in toolbox.error("inspect", bf16, "--tensor", "proj_q")
    assert "no row 1,280" in toolbox.error("inspect", bf16, "--rows", "0-1280")
    toolbox.text("inspect", bf16, "--rows", "5-1", status=2)


def test_odd_tensors_are_shown_and_compared(toolbox, tmp_path):
    tensors = {"a\x1b[2J": torch.tensor([1.0, torch.nan]), "scalar": torch.tensor(3), "empty": torch.ones(0, 4)}
    save_file(tensors, path := tmp_path / "odd.safetensors")
    assert "a?[2J" in toolbox.text("inspect", path, "--tensor", "*", status=1)
    assert len(toolbox.json("diff", path, path)["identical"]) == 3
    assert len(toolbox.json("compare", path, path, status=1)["weight_faults"]) == 1


def test_diff_sorts_tensors_by_kind(toolbox, bf16, tmp_path):
    def edit(tensors):
        for layer in (0, 1, 3):
            tensors[f"{TEXT}layers.{layer}.mlp.up_proj.weight"].view(torch.int16)[-1, -1] ^= 1
        tensors[EMBEDDING] = tensors[EMBEDDING][:-5].clone()
        tensors[f"{TEXT}norm.weight"] = tensors[f"{TEXT}norm.weight"].float()
        tensors["new"] = tensors.pop("success_head.4.bias")
        for name in list(tensors):
            tensors[f"_orig_mod.{name}"] = tensors.pop(name)

    other = changed(bf16, tmp_path / "other", edit)
    found = toolbox.json("diff", bf16, other, status=1)
    assert (found["missing"], found["extra"]) == (["success_head.4.bias"], ["new"])
    assert found["reshaped"] == {"embed_tokens.weight": "[1280, 128] to [1275, 128]"}
    assert (len(found["changed"]), found["equal"]) == (3, {"norm.weight": "BF16 to F32"})
    assert len(found["identical"]) == len(tensors_in(bf16)) - 6
    assert "changed (3):\n  layers.{0-1,3}.mlp.up_proj.weight" in toolbox.text("diff", bf16, other, status=1)


def test_diff_tells_a_repacking_from_a_change(toolbox, bf16, tmp_path):
    ways = [beside(bf16, tmp_path / x, as_fp4(tensors_in(bf16), x)[0]) for x in ("mxfp4_deepseek", "mxfp4_compressed")]
    assert (
        len(toolbox.json("diff", *ways)["equal"]) == len(toolbox.json("diff", bf16, ways[0], status=1)["changed"]) > 0
    )


def test_diff_matches_across_layouts(toolbox, shared, formats):
    root, stock = shared / "robometer", formats / "tiny_qwen3vl"
    found = toolbox.json("diff", root / "tiny-bf16", root / "tiny-lerobot", status=1)
    assert "embed_tokens.weight" in found["identical"]
    assert not (found["extra"] or found["changed"])
    assert all(name.startswith(("similarity_head.", "frame_pool_attn.")) for name in found["missing"])
    found = toolbox.json("diff", stock / "hf", stock / "text-bf16.gguf")
    assert len(found["identical"]) + len(found["equal"]) == 103
    for path in (stock / "hf", stock / "text-q8_0.gguf", *(root / f"tiny-{x}" for x in ("lerobot", "lora", "nf4"))):
        assert "fit the model" in toolbox.text("diff", path, "--skeleton")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda name, x: (f"module.{name}", x), "start with 'module.'"),
        (lambda name, x: "_head." not in name and (name, x), "only the backbone is saved"),
        (lambda name, x: "visual" not in name and (name, x), "no vision tower"),
        (lambda name, x: "layers.1." not in name and (name, x), "a shard is lost"),
        (lambda name, x: "layers.3." not in name and (name, x), "another size of model"),
        (lambda name, x: (name, x[:-5] if name == EMBEDDING else x), "added tokens"),
        (lambda name, x: (name, x.T if "up_proj" in name else x), "transposed"),
        (lambda name, x: (name.replace("up_proj.weight", "up_proj.qweight"), x), "format that Headway does not read"),
    ],
)
def test_a_skeleton_diff_names_the_likely_cause(toolbox, bf16, tmp_path, edit, cause):
    broken = beside(bf16, tmp_path / "broken", dict(filter(None, (edit(*item) for item in tensors_in(bf16).items()))))
    assert cause in toolbox.json("diff", broken, "--skeleton", status=1)["causes"][0]


def test_an_adapter_and_dinov2_are_checkpoints_too(toolbox, bf16, dinov2, tmp_path):
    write_adapter(tmp_path / "lora", tensors_in(bf16), 0)
    save_file({"progress_head.0.bias": torch.ones(1)}, tmp_path / "lora/custom_heads.safetensors")
    assert toolbox.json("inspect", tmp_path / "lora")["model"] == "PEFT LoRA adapter"
    assert "not a whole model" in toolbox.error("quantize", tmp_path / "lora", tmp_path / "out")
    assert "one of the folders in it: lora." in toolbox.error("inspect", tmp_path)
    assert toolbox.json("diff", dinov2, "--skeleton")["ok"]
    assert toolbox.json("compare", dinov2, dinov2, "--layer", 0, "--device", "cpu")["run"]["kernel"]["fault"] is None


def test_vector_scales_and_writes(toolbox, tmp_path):
    source, out = write_vector(tmp_path / "in.gguf", layers=(1, 2, 10)), tmp_path / "out.gguf"
    shown = toolbox.json("vector", source, "--scale", -0.5, "--layers", "2-12", "--out", out)
    before, after = ({x.name: x.data for x in gguf.GGUFReader(path).tensors} for path in (source, out))
    assert list(after) == ["direction.2", "direction.10"]
    assert all(np.array_equal(x, -0.5 * before[name]) for name, x in after.items())
    assert shown["directions"][0]["norm"] == pytest.approx(np.linalg.norm(after["direction.2"]))
    assert "--force" in toolbox.error("vector", source, "--out", out)
    assert "NaN or infinity" in toolbox.error("vector", source, "--scale", 1e39, "--out", out, "--force")
    assert "no direction" in toolbox.error("vector", source, "--layers", 5)
    assert "128 wide" in toolbox.text("vector", out)


def test_vector_writes_the_bytes_that_llama_cpp_does(toolbox, formats, tmp_path):
    toolbox.text("vector", formats / "control_vector.gguf", "--out", tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == (formats / "control_vector.gguf").read_bytes()
