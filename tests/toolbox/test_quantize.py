"""quantize writes what bitsandbytes reads and the server accepts, or nothing."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from click.testing import CliRunner

from headway.checkpoint.bnb import Bnb4Bit, bitsandbytes
from headway.checkpoint.weights import CHUNK, decoded
from headway.cli import main
from headway.config.models import ASSETS
from headway.engine.golden import default_case
from headway.errors import CheckpointError
from headway.kernels.torch_ops import TorchOps
from headway.toolbox.opening import Checkpoint
from headway.toolbox.streaming import score
from tests.support.models import loaded
from tests.support.server import write_models
from tests.toolbox.writers import as_gguf, beside, full_disk, tensors_in, write_adapter

SAME_LAYERS = ("--min-weights", 16384)


def golden_verdict(folder, out, family="robometer"):
    config = write_models(folder, {"packed": {"family": family, "source": out, "golden": out / "golden.json"}})
    result = CliRunner().invoke(main, ["golden", "check", "--config", config, "--cache-dir", folder, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["models"]["packed"]["golden"]


def test_it_reproduces_the_published_recipe(toolbox, shared, tmp_path):
    root, out = shared / "robometer", tmp_path / "out"
    toolbox.text("quantize", root / "tiny-bf16", out, "--base", root / "tiny-base", *SAME_LAYERS)
    found = toolbox.json("diff", root / "tiny-nf4", out, status=1)
    assert (found["missing"], found["extra"], found["changed"]) == (["frame_pool_attn.weight"], [], {})
    ours, theirs = (json.loads((x / "tokenizer.json").read_text())["added_tokens"] for x in (out, root / "tiny-nf4"))
    assert ours == theirs


@pytest.mark.parametrize("shape", [(3, 5), (CHUNK // 256 + 3, 512), (1031, 517)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_working_in_pieces_changes_no_bit(shape, dtype):
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    weight[1] = 0
    library, packed = bitsandbytes().functional, Bnb4Bit.quantize(weight)
    codes, state = library.quantize_4bit(weight, blocksize=64, quant_type="nf4", compress_statistics=True)
    wanted = {"": codes} | {f".{key}": tensor for key, tensor in state.as_dict(packed=True).items()}
    torch.testing.assert_close(packed.tensors(), wanted, rtol=0, atol=0)
    assert torch.equal(torch.cat(list(packed.runs(100))), decoded(packed))


def test_a_full_disk_is_named_and_leaves_nothing(toolbox, bf16, tmp_path):
    with full_disk():
        assert "Cannot write" in toolbox.error("quantize", bf16, tmp_path / "out", *SAME_LAYERS)
        assert not list(tmp_path.iterdir())
        with pytest.raises(CheckpointError, match="--cache-dir"):
            loaded(bf16, tmp_path, quantize="nf4", quantize_min_weights=SAME_LAYERS[1])
    assert not list(tmp_path.rglob("*.partial"))


def test_the_copy_stands_alone_and_loads_in_bitsandbytes(toolbox, bf16, generated, tmp_path):
    source, out = shutil.copytree(bf16, tmp_path / "source"), tmp_path / "out"
    with (source / "config.yaml").open("a") as settings:
        settings.write("logging: {save_best: {hub_token: hf_private}}\n")
    found = toolbox.json("quantize", source, out, *SAME_LAYERS)
    assert yaml.safe_load((out / "config.yaml").read_text())["logging"] == {"save_best": {"hub_token": None}}
    shutil.rmtree(source)
    for folder, key in {bf16: "before", out: "after"}.items():
        wanted = score(loaded(folder, tmp_path), default_case()).progress
        np.testing.assert_allclose(found["shift"]["progress"][key], wanted, atol=1e-5)
    assert found["shift"]["progress"]["max"] > 0
    verdict = golden_verdict(tmp_path / "serving", out)
    assert (verdict["kind"], verdict["tolerance"]) == ("recorded", 1e-3)
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1
    tensors, library = tensors_in(out), bitsandbytes()
    assert sum(name.endswith(".inv_freq") for name in tensors) == 2
    packed = {name: entry for name, entry in Checkpoint.open(str(generated())).stored.items() if entry.packed}
    assert len(packed) == found["packed_layers"]
    for name, entry in packed.items():
        state = {key.removeprefix(f"{name}."): x for key, x in tensors.items() if key.startswith(f"{name}.")}
        weight = library.nn.Params4bit.from_prequantized(tensors[name], state, device="cpu")
        assert torch.equal(library.functional.dequantize_4bit(weight.data, weight.quant_state), decoded(entry.load()))


def test_an_adapter_is_merged_first_and_the_shift_is_of_the_users_clip(toolbox, bf16, tmp_path):
    merged = beside(bf16, tmp_path / "merged", write_adapter(tmp_path / "lora", tensors_in(bf16), 0))
    out, video = tmp_path / "out", ("--video", ASSETS / "example.mp4")
    assert "needs --task" in toolbox.error("quantize", bf16, out, *SAME_LAYERS, *video)
    arguments = (*SAME_LAYERS, "--adapter", tmp_path / "lora", *video, "--task", "stack the cups", "--max-shift", 0)
    found, golden = (
        toolbox.json("quantize", bf16, out, *arguments, status=1),
        json.loads((out / "golden.json").read_text()),
    )
    assert (golden["case"]["task"], golden["progress"]) == ("stack the cups", found["shift"]["progress"]["after"])
    assert golden["case"]["clip"]["digest"] != default_case().clip.digest
    toolbox.json("compare", merged, out)
    toolbox.json("compare", bf16, out, status=1)


def test_other_sources(toolbox, bf16, dinov2, tmp_path):
    as_gguf(bf16, pair := tmp_path / "pair", ["BF16"])
    toolbox.text("quantize", pair, tmp_path / "a", "--heads", pair / "heads.safetensors", *SAME_LAYERS)
    assert golden_verdict(tmp_path / "serving", tmp_path / "a")["passed"]
    toolbox.text("quantize", dinov2, tmp_path / "b", "--min-weights", 4000)
    assert golden_verdict(tmp_path / "serving", tmp_path / "b", "goal")["passed"]


def test_nothing_is_replaced_unasked_or_by_a_run_that_fails(toolbox, bf16, generated, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "mine").write_text("kept")
    assert "--force" in toolbox.error("quantize", bf16, out, *SAME_LAYERS)
    assert "destroy an input" in toolbox.error("quantize", bf16, bf16, "--force", *SAME_LAYERS)
    assert "no checkpoint" in toolbox.error("quantize", bf16, tmp_path, "--force", *SAME_LAYERS)
    for name in ("model.safetensors", "golden.json"):
        assert "no checkpoint that this command wrote" in toolbox.error("quantize", bf16, out, "--force", *SAME_LAYERS)
        (out / name).touch()
    as_input = "--family", "robometer", "--mmproj", out / "mine"
    assert "destroy an input" in toolbox.error("quantize", bf16, out, "--force", *as_input)
    assert "already quantized" in toolbox.error("quantize", generated(), out, "--force")
    assert "--min-weights" in toolbox.error("quantize", bf16, out, "--force")
    (tmp_path / f".out.{'0' * 32}.partial").mkdir()  # What a killed run leaves.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TorchOps, "swiglu", lambda self, x: x.chunk(2, 1)[0].clone())
        assert "from the reference path" in toolbox.error("quantize", bf16, out, "--force", *SAME_LAYERS)
    assert sorted(tmp_path.rglob("*")) == [out, out / "golden.json", out / "mine", out / "model.safetensors"]
    models = toolbox.text("quantize", bf16, out, "--force", *SAME_LAYERS).partition("In models.yaml:")[2]
    assert yaml.safe_load(models)["models"]["nf4"]["source"] == str(out)
    assert (list(tmp_path.iterdir()), (out / "mine").exists()) == ([out], False)
