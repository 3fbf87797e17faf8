"""A family that knows of no format gets them all. This one gives a stock Qwen3-VL's logits, which are known."""

import numpy as np
import pytest
import torch

from headway.checkpoint.shards import read_weights
from headway.checkpoint.weights import decoded
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Frame
from headway.models.backbone import holder
from headway.models.families import FAMILIES
from headway.models.prompt import Segment
from headway.models.qwen3_vl import Qwen3VL
from headway.models.qwen3_vl.config import Config
from headway.models.qwen3_vl.tokenizer import Tokenizer
from headway.toolbox.opening import Checkpoint
from headway.toolbox.streaming import readouts
from tests.support.models import loaded


class Stock:
    def __init__(self, source, spec):
        self.source, self.backbone = source, Qwen3VL(Config.model_validate(source.read("config.json")))
        self.skeleton = holder(model=self.backbone)

    def entries(self):
        return read_weights(self.source)

    def readout(self, ops: TorchOps, hidden):
        return hidden @ decoded(self.backbone.language_model.embed_tokens.weight, torch.float32).T


@pytest.fixture
def logits(formats, tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "stock", Stock)

    def run(source, prompt, **keys):
        model = loaded(formats / "tiny_qwen3vl" / source, tmp_path, family="stock", **keys)
        return np.stack(readouts(model, [prompt])[0])

    return run


@pytest.fixture
def text(known):
    return [Segment((token,), read=True) for token in known["tiny.input_ids"].tolist()]


@pytest.fixture
def image(known):
    ids = known["tiny.image_input_ids"].tolist()
    first, frame = ids.index(270), Frame.of(known["tiny.image"].numpy())
    return [Segment(tuple(ids[:first]), frame, tuple(ids[first + ids.count(270) :]), read=True)]


@pytest.mark.parametrize("source", ["hf", "text-bf16.gguf"])
def test_a_gguf_pair_is_the_model_that_it_was_converted_from(logits, known, text, image, source):
    np.testing.assert_allclose(logits(source, text), known["tiny.logits"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(logits(source, image)[0], known["tiny.image_last_logits"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("source", ["hf", "text-bf16.gguf"])
@pytest.mark.parametrize("name", ["plain", "rslora_patterns", "dora_modules_to_save"])
def test_adapters_give_pefts_logits(logits, formats, known, image, source, name):
    found = logits(source, image, adapter=formats / "lora" / name)[0]
    np.testing.assert_allclose(found, known[f"lora.{name}.image_last_logits"], atol=1e-4, rtol=0)


def test_a_control_vector_steers_as_in_llama_cpp(logits, formats, known, text):
    found = logits("hf", text, control_vector=formats / "control_vector.gguf")[-1]
    np.testing.assert_allclose(found, known["control_vector.last_logits"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(found, known["control_vector.last_logits_llama_cpp"], atol=0.03, rtol=0)


def test_a_ggufs_tokenizer_is_the_one_that_it_was_converted_from(formats):
    root, sample = formats / "tiny_qwen3vl", "Pick up the cafe\u0301's 12 cups,\n\n  then <|im_end|> 杯"
    theirs, ours = (Tokenizer(Checkpoint.open(str(root / x)).source, ["<|new|>"]) for x in ("hf", "text-q8_0.gguf"))
    assert ours.text(sample) == theirs.text(sample)
    assert [ours.special(x) for x in ("<|im_end|>", "<|new|>")] == [266, theirs.special("<|new|>")]
