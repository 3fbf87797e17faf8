"""What loads, and what is refused by name."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from benchmarks.launch import environment
from headway.checkpoint.weights import Packed, tensors_of
from headway.errors import CheckpointError
from tests.support.checkpoints import changed
from tests.support.clips import noise
from tests.support.models import loaded
from tests.support.server import headway, problem, serve, write_models

TEXT = "model.language_model"


def refusal(source, tmp_path, tensors=None, **files):
    with pytest.raises(CheckpointError) as error:
        loaded(changed(source, tmp_path / "changed", tensors, **files), tmp_path)
    return error.value.detail


def test_weights_stay_packed_and_nothing_stays_on_meta(generated, tmp_path):
    model = loaded(generated(), tmp_path)
    skeleton = model.family.skeleton
    assert not list(skeleton.parameters())
    assert not any(x.is_meta for x in skeleton.buffers())
    packed = skeleton.model.visual.blocks[0].mlp.linear_fc1
    assert isinstance(packed.weight, Packed)
    assert packed.bias.dtype == torch.bfloat16
    stored = sum(x.nbytes for weight in model.weights.values() for x in tensors_of(weight).values())
    assert stored < (generated() / "model.safetensors").stat().st_size


def test_rotary_buffers_are_restored_or_else_equal_those_of_transformers(generated, tmp_path):
    from transformers import Qwen3VLConfig, Qwen3VLModel

    normal = Qwen3VLModel(Qwen3VLConfig.from_pretrained(generated(nf4=False)))
    wanted = [x for name, x in normal.named_buffers() if name.endswith(".inv_freq")]
    names = ["model.visual.rotary_emb.inv_freq", f"{TEXT}.rotary_emb.inv_freq"]
    computed = loaded(generated(nf4=False), tmp_path).weights
    assert all(torch.equal(computed[name], x) for name, x in zip(names, wanted, strict=True))
    doubled = changed(generated(), tmp_path / "doubled", lambda t: [x.mul_(2) for n, x in t.items() if "inv_freq" in n])
    restored = loaded(doubled, tmp_path).weights
    assert all(torch.allclose(restored[name], 2 * x) for name, x in zip(names, wanted, strict=True))


def test_differing_keys_are_reported_briefly_by_layer(generated, tmp_path):
    def damage(tensors):
        for layer in (0, 1, 2):
            del tensors[f"{TEXT}.layers.{layer}.self_attn.k_norm.weight"]
        tensors["progress_head.4.bias"] = torch.zeros(1)
        tensors[f"{TEXT}.norm.weight"] = tensors[f"{TEXT}.norm.weight"].int()
        tensors.update({f"extra_{n}.weight": torch.zeros(1) for n in range(500)})
        tensors["similarity_head.0.weight"] = torch.zeros(1)

    detail = refusal(generated(), tmp_path, damage)
    assert f"missing (3):\n  {TEXT}.layers.{{0-2}}.self_attn.k_norm.weight" in detail
    assert "unexpected (500)" in detail
    assert "progress_head.4.bias is [1], not [10]" in detail
    assert "norm.weight is I32" in detail
    assert len(detail.splitlines()) < 20


UP = f"{TEXT}.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tensors": lambda t: t.pop(f"{UP}.nested_absmax")}, f"{UP}.nested_absmax"),
        ({"tensors": lambda t: t.update({UP: t[UP][:-1]})}, f"{UP} is misshapen"),
        ({"tensors": lambda t: t.update({"lm_head.weight": torch.zeros(1)})}, "unexpected (1)"),
        ({"config_yaml": lambda c: c["data"].update(use_multi_image=False)}, "use_multi_image: False"),
        ({"config_yaml": lambda c: c["loss"].update(progress_loss_type="l2")}, "progress_loss_type: l2"),
        (
            {"config_yaml": lambda c: c["model"].update(use_per_frame_progress_token=False)},
            "use_per_frame_progress_token",
        ),
        ({"config_yaml": lambda c: c.clear()}, "does not give use_multi_image"),
        ({"config_json": lambda c: c.update(model_type="smolvlm")}, "smolvlm"),
        ({"config_json": lambda c: c["vision_config"].pop("deepstack_visual_indexes")}, "deepstack_visual_indexes"),
        ({"config_json": lambda c: c["text_config"]["rope_scaling"].update(rope_type="yarn")}, "yarn"),
        ({"config_json": lambda c: c.update(image_token_id=5)}, "tokenizer"),
        ({"preprocessor_config_json": lambda c: c.update(image_mean=[0.48, 0.45, 0.4])}, "image_mean"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(generated, tmp_path, change, cause):
    assert cause in refusal(generated(), tmp_path, **change)


def test_a_fine_tune_as_training_saves_it(shared, tmp_path):
    """Without the adapter's own files, and with config.yaml in the folder above."""
    root = shared / "robometer"
    folder = changed(root / "tiny-lora", tmp_path / "run/checkpoint-100")
    for name in (
        "adapter_config.json",
        "adapter_model.safetensors",
        "custom_heads.safetensors",
        "peft_target_module.json",
    ):
        (folder / name).unlink()
    shutil.move(folder / "config.yaml", folder.parent)
    digests = [loaded(source, tmp_path, base=root / "tiny-base").digest for source in (folder, root / "tiny-lora")]
    assert digests[0] == digests[1]


def test_prompts_have_the_authors_token_ids(shared, tmp_path):
    from headway.media.frames import Frame
    from headway.models.family import Query

    root = shared / "robometer"
    expected, family = json.loads((root / "expected.json").read_text()), loaded(root / "tiny-nf4", tmp_path).family
    for name in expected["inputs"].keys() & expected["cases"].keys():
        case = expected["cases"][name]
        count, height, width, _ = case["resized_shape"]
        (prompt,) = family.prompts(Query(case["task"]), [Frame(b"", (height, width), None)] * count)
        pads = [492] * (height * width // 1024)
        ids = [token for part in prompt for token in (*part.before, *(pads if part.frame else ()), *part.after)]
        assert [*ids, 482, 198] == expected["inputs"][name]["input_ids"]


def test_packing_nothing_or_twice_is_an_error(generated, tmp_path):
    with pytest.raises(CheckpointError, match="Nothing would be packed"):
        loaded(generated(nf4=False), tmp_path, quantize="nf4")
    with pytest.raises(CheckpointError, match="already quantized"):
        loaded(generated(), tmp_path, quantize="nf4", quantize_min_weights=1)


def test_packed_weights_are_cached_and_a_damaged_cache_is_never_served(generated, tmp_path):
    source, keys = (
        changed(generated(nf4=False), tmp_path / "source"),
        {"quantize": "nf4", "quantize_min_weights": 16384},
    )
    first = loaded(source, tmp_path, **keys)
    (shard,) = tmp_path.glob("packed/*/*.safetensors")
    written = shard.stat().st_mtime_ns
    assert (loaded(source, tmp_path, **keys).digest, shard.stat().st_mtime_ns) == (first.digest, written)
    shard.write_bytes(shard.read_bytes()[:-4000] + bytes(1) + shard.read_bytes()[-3999:].swapcase())
    with pytest.raises(CheckpointError):
        loaded(source, tmp_path, **keys)
    for path in generated(nf4=False, seed=1).glob("*.safetensors"):
        shutil.copy(path, source)
    assert loaded(source, tmp_path, **keys).digest != first.digest


def test_serving_each_way_of_holding_weights_and_never_another_model(generated, tmp_path):
    models = {
        "broken": {"source": changed(generated(), tmp_path / "broken", lambda t: t.pop(f"{TEXT}.norm.weight"))},
        "no-gpu": {"source": generated(), "device": "cuda:63"},
        "skipped": {"source": generated(), "device": "cuda:63", "optional": True},
        "packed": {"source": generated()},
        "expanded": {"source": generated(), "weights": "expanded"},
        "quantized": {"source": generated(nf4=False), "quantize": "nf4", "quantize_min_weights": 16384},
    }
    with serve(tmp_path, models) as server:
        assert f"{TEXT}.norm.weight" in problem(server.post(noise(2), task="x"), 503, "model_failed")
        assert "no cuda:63" in problem(server.post(noise(2), task="x", model="no-gpu"), 503)
        problem(server.post(noise(2), task="x", model="skipped"), 404)
        problem(server.http.get("/health"), 503)
        replies = [server.progress(noise(3), task="x", model=name) for name in ("packed", "expanded", "quantized")]
    assert replies[0]["progress"] == replies[1]["progress"] == replies[2]["progress"]
    assert {reply["quantization"] for reply in replies} == {"nf4"}
    assert server.log.read_text().count("skipped:") == 1
    write_models(tmp_path, {"quantized": models["quantized"]})
    again = headway(tmp_path, "golden", "check")
    assert again.returncode == 0
    assert "packing" not in again.stderr
    assert "reference path" not in again.stderr


def test_too_little_memory_is_refused_with_the_numbers(generated, tmp_path):
    write_models(tmp_path, {"tiny": {"source": generated()}})
    done = headway(tmp_path, "golden", "check", HEADWAY_MEMORY="3MB")
    assert done.returncode == 1
    assert "0.003 GB of memory is too little" in done.stdout


WATCHED = """
import sys
from headway.cli import main

def refuse(event, arguments):
    if event == "socket.getaddrinfo":
        print("looked up", arguments[0], file=sys.stderr)
        raise OSError("no network")

sys.addaudithook(refuse)
main()
"""


def test_a_local_model_is_loaded_and_checked_without_the_network(generated, tmp_path):
    write_models(tmp_path, {"tiny": {"source": generated()}})
    command = [sys.executable, "-c", WATCHED, "golden", "check"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "reference path" in done.stderr
    assert "looked up" not in done.stderr
