"""Formats, adapters and control vectors as entries of models.yaml."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from headway.checkpoint.shelf import Shelf
from headway.checkpoint.weights import Packed, decoded
from headway.config.models import ModelSpec
from headway.engine.golden import StoredClip, default_case
from headway.errors import HeadwayError
from headway.kernels.torch_ops import TorchOps
from headway.models.loading import device_bytes, load
from headway.toolbox.opening import Checkpoint
from headway.toolbox.streaming import score
from tests.support.clips import noise
from tests.support.models import loaded
from tests.support.server import serve
from tests.toolbox.writers import FP4, as_fp4, as_gguf, beside, tensors_in, write_adapter, write_vector

TASK, CLIP = "open the drawer", noise(3)


@pytest.fixture(scope="module")
def root(tmp_path_factory, bf16, generated):
    """Each source, and under `NAME-plain` the same weights decoded beforehand."""
    root, tensors = tmp_path_factory.mktemp("formats"), tensors_in(bf16)
    for convention in FP4:
        for suffix, weights in zip(("", "-plain"), as_fp4(tensors, convention), strict=True):
            beside(bf16, root / f"{convention}{suffix}", weights)
    beside(bf16, root / "gguf-plain", as_gguf(bf16, root / "gguf", ["Q8_0", "Q4_0", "MXFP4", "Q5_1", "BF16"]))
    nf4 = {name: decoded(entry.load()) for name, entry in Checkpoint.open(str(generated())).stored.items()}
    beside(bf16, root / "lora-plain", write_adapter(root / "lora", nf4, 1))
    beside(bf16, root / "dora-plain", write_adapter(root / "dora", nf4, 2, use_dora=True))
    write_vector(root / "vector.gguf")
    return root


@pytest.fixture(scope="module")
def served(root, generated):
    models = {
        "base": {"source": generated()},
        "lora": {"source": generated(), "adapter": "lora"},
        "dora": {"source": generated(), "adapter": "dora"},
        "steered": {"source": generated(), "control_vector": "vector.gguf", "control_strength": -0.5},
        "gguf": {"source": "gguf/text.gguf", "heads": "gguf/heads.safetensors"},
        "nvfp4_modelopt": {"source": "nvfp4_modelopt/model.safetensors"},
        "mxfp4_deepseek": {"source": "mxfp4_deepseek"},
    }
    with serve(root, models, "--golden-interval", 3600) as server:
        yield server


def progress(model, frames=CLIP, task=TASK):
    return score(model, default_case().model_copy(update={"task": task, "clip": StoredClip.of(frames)})).progress


def test_each_passes_its_own_golden_check(served):
    for name, health in served.http.get("/health").json()["models"].items():
        assert (health["state"], health["golden"]["kind"]) == ("ready", "reference"), (name, health)
    listed = {model["name"]: model for model in served.http.get("/models").json()["models"]}
    assert len({model["revision"] for model in listed.values()}) == len(listed)
    assert [listed[name]["quantization"] for name in ("dora", "nvfp4_modelopt")] == ["nf4", "nvfp4"]
    assert listed["gguf"]["quantization"] == "mxfp4+q4_0+q5_1+q8_0"


def test_each_gives_the_series_of_its_weights_decoded_beforehand(served, root, tmp_path):
    """All get the same request, twice over, so that a cache entry shared between models would show."""
    names = ["lora", "dora", "gguf", "nvfp4_modelopt", "mxfp4_deepseek"]
    wanted = {name: progress(loaded(root / f"{name}-plain", tmp_path)) for name in names}
    for name in ["base", *names, "steered", *names]:
        found = served.progress(CLIP, task=TASK, model=name)["progress"]
        for other, series in wanted.items():
            assert (np.abs(series - found).max() < 1e-5) == (other == name), (name, other)


@pytest.mark.parametrize("convention", FP4)
def test_fp4_stays_packed_and_gives_the_same_series(root, tmp_path, convention):
    packed, plain = (loaded(root / f"{convention}{suffix}", tmp_path) for suffix in ("", "-plain"))
    assert isinstance(packed.weights["model.language_model.layers.0.mlp.up_proj.weight"], Packed)
    assert packed.device_bytes < 0.65 * plain.device_bytes
    np.testing.assert_allclose(progress(packed), progress(plain), atol=1e-6)


def test_the_reference_path_steers_and_stretches_as_the_engine_does(root, tmp_path):
    model = loaded(root / "nvfp4_modelopt", tmp_path, adapter=root / "dora", control_vector=root / "vector.gguf")
    wanted = model.reference()(*default_case().request(model.family))
    np.testing.assert_allclose(score(model, default_case()).logits, wanted.logits, atol=1e-4)


@pytest.mark.parametrize(
    "keys",
    [{}, {"quantize": "nf4", "quantize_min_weights": 16384}, {"weights": "expanded", "source": "nvfp4_modelopt"}],
)
def test_models_on_one_base_hold_it_once(root, bf16, tmp_path, keys):
    shelf, admitted, models = Shelf(), [], []
    for extra in ({}, {"control_vector": "vector.gguf"}, {"adapter": "lora"}, {"adapter": "dora"}):
        spec = ModelSpec.model_validate({"family": "robometer", "source": bf16} | keys | extra, context=root)
        models.append(
            load(spec, TorchOps(), torch.device("cpu"), torch.float32, tmp_path, print, admitted.append, shelf)
        )
    if "weights" in keys:  # An expanded layer has its adapter merged in, so it is that model's own.
        del models[2:], admitted[2:]
    assert device_bytes(models) < 1.1 * models[0].device_bytes
    assert sum(admitted[1:]) < 0.1 * admitted[0]
    name = "model.visual.blocks.0.mlp.linear_fc1.weight"
    assert all(model.weights[name] is models[0].weights[name] for model in models)


def test_the_digest_covers_all_that_is_laid_over_the_base(root, bf16, tmp_path):
    stronger = shutil.copytree(root / "lora", tmp_path / "stronger")
    (stronger / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 9}))
    save_file({name: -x for name, x in tensors_in(bf16).items() if "_head." in name}, tmp_path / "heads.safetensors")
    variants = [{}, {"adapter": root / "lora"}, {"adapter": stronger}, {"heads": tmp_path / "heads.safetensors"}]
    variants += [{"control_vector": root / "vector.gguf", "control_strength": strength} for strength in (1, 1.01)]
    for keys in ({}, {"quantize": "nf4", "quantize_min_weights": 16384}):
        assert len({loaded(bf16, tmp_path, **keys, **variant).digest for variant in variants}) == len(variants)
    assert loaded(bf16, tmp_path, heads=bf16).digest == loaded(bf16, tmp_path).digest


@pytest.mark.parametrize("heads", [None, "custom_heads.safetensors"])
def test_the_authors_adapter_and_heads_on_their_base(shared, tmp_path, heads):
    root = shared / "robometer"
    expected = json.loads((root / "expected.json").read_text())
    keys = {"adapter": root / "tiny-lora", "heads": heads and root / "tiny-lora" / heads}
    model = loaded(root / "tiny-bf16", tmp_path, base=root / "tiny-base", **keys)
    for name in ("odd_97x131", "long_96x128"):
        case = expected["cases"][name]
        found = progress(model, np.load(root / "cases" / case["file"])["frames"], case["task"])
        np.testing.assert_allclose(found, expected["outputs"]["tiny-lora"]["progress"][name]["progress"], atol=1e-4)
    assert model.digest == loaded(root / "tiny-lora", tmp_path, base=root / "tiny-base").digest
    with pytest.raises(HeadwayError, match="has its adapter inside"):
        loaded(root / "tiny-lora", tmp_path, base=root / "tiny-base", **keys)


def test_what_cannot_be_served_is_refused_with_the_way_out(root, bf16, dinov2, tmp_path):
    def refusal(source, **keys):
        with pytest.raises(HeadwayError) as caught:
            loaded(source, tmp_path, **keys)
        return caught.value.detail

    pair, heads = shutil.copytree(root / "gguf", tmp_path / "pair"), root / "gguf/heads.safetensors"
    assert "Set `heads`" in refusal(pair)
    assert "missing (18)" in refusal(pair, heads=root / "lora/adapter_model.safetensors")
    assert "Q5_1 can only be decoded on the host" in refusal(pair, heads=heads, device="meta")
    shutil.copy(pair / "mmproj.gguf", pair / "mmproj-other.gguf")
    assert "Set `mmproj`" in refusal(pair, heads=heads)
    assert "not a Qwen3-VL mmproj" in refusal(pair, heads=heads, mmproj=root / "vector.gguf")
    assert loaded(pair, tmp_path, heads=heads, mmproj=pair / "mmproj-other.gguf", weights="expanded")
    assert "64 wide" in refusal(bf16, control_vector=write_vector(tmp_path / "narrow.gguf", width=64))
    assert "reaches layer 4" in refusal(bf16, control_vector=write_vector(tmp_path / "deep.gguf", layers=[4]))
    assert "direction.0" in refusal(bf16, control_vector=write_vector(tmp_path / "zero.gguf", layers=[0]))
    assert "no text decoder" in refusal(dinov2, family="goal", control_vector=root / "vector.gguf")
    other = shutil.copytree(root / "lora", tmp_path / "other")
    (other / "config.yaml").write_text((bf16 / "config.yaml").read_text().replace("discrete\n", "l2\n"))
    assert "progress_loss_type: l2" in refusal(bf16, adapter=other)
