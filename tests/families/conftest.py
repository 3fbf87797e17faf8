"""Stock Qwen3-VL checkpoints, and a server for the families that run on them."""

import json

import pytest
import torch
from tokenizers import Tokenizer

from tests.support.checkpoints import changed
from tests.support.server import serve

# Only the part of a chat template that one user turn with a video needs.
TEMPLATE = (
    "<|im_start|>user\n<|vision_start|><|video_pad|><|vision_end|>{{ messages[0].content[1].text }}<|im_end|>\n"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VIDEO_PROCESSOR = {
    "video_processor_type": "Qwen3VLVideoProcessor",
    "size": {"shortest_edge": 4096, "longest_edge": 16 * 96 * 96},
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}


@pytest.fixture(scope="session")
def stock(tmp_path_factory, generated):
    """`tied` shares its head with its embedding. `judge` has a head that favours digits, and `mute` only stops."""
    root, source = tmp_path_factory.mktemp("stock"), generated(nf4=False)
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).token_to_id

    def make(name, favoured=()):
        def edit(tensors):
            for key in [key for key in tensors if not key.startswith("model.")]:
                del tensors[key]
            if favoured:
                shape = tensors["model.language_model.embed_tokens.weight"].shape
                head = 0.002 * torch.randn(shape, generator=torch.Generator().manual_seed(3))
                head[[ids(token) for token in favoured]] *= 100
                tensors["lm_head.weight"] = head.bfloat16()

        def configure(config):
            config["tie_word_embeddings"] = config["text_config"]["tie_word_embeddings"] = not favoured

        folder = changed(source, root / name, edit, config_json=configure)
        (folder / "config.yaml").unlink()
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        (folder / "video_preprocessor_config.json").write_text(json.dumps(VIDEO_PROCESSOR))
        return folder

    return {
        "tied": make("tied"),
        "judge": make("judge", [*"12345", *"()[].,;-", "Ġ", "<|im_end|>"]),
        "mute": make("mute", [*"abcdefgh", "<|im_end|>"]),
    }


@pytest.fixture(scope="session")
def families(tmp_path_factory, stock):
    models = {
        "top": {"family": "topreward", "source": stock["tied"]},
        "top-nf4": {"family": "topreward", "source": stock["judge"], "quantize": "nf4", "quantize_min_weights": 16384},
        "judge": {"family": "roboreward", "source": stock["judge"]},
        "mute": {"family": "roboreward", "source": stock["mute"]},
    }
    with serve(tmp_path_factory.mktemp("families"), models, "--golden-interval", 3600) as running:
        yield running
