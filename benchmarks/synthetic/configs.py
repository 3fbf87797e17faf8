"""The configuration files that sit beside a checkpoint's weights."""

from typing import Any

from tokenizers import Tokenizer

from benchmarks.synthetic.shapes import MERGE, PATCH, POSITIONS, PROGRESS_BINS, TEXT_THETA, TIME_SLOTS, Shape

TOKENIZER_CONFIG = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}

PREPROCESSOR_CONFIG = {
    "processor_class": "Qwen3VLProcessor",
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "patch_size": PATCH,
    "temporal_patch_size": TIME_SLOTS,
    "merge_size": MERGE,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "size": {"shortest_edge": 256**2, "longest_edge": 4096**2},
}


def training_config() -> dict[str, Any]:
    """config.yaml: the fields of the authors' training configuration that bear on inference."""
    frames = {"use_multi_image": True, "use_per_frame_progress_token": True}
    loss = {"progress_loss_type": "discrete", "progress_discrete_bins": PROGRESS_BINS}
    return {
        "model": {"base_model_id": "Qwen/Qwen3-VL-4B-Instruct", "use_peft": False, **frames, **loss},
        "data": frames,
        "loss": loss,
        "training": {"predict_pref_progress": True},
    }


def model_config(shape: Shape, tokenizer: Tokenizer, *, nf4: bool) -> dict[str, Any]:
    """config.json. OpenRAL's NF4 export mislabels the model as a float32 Qwen2.5-VL, so this one does too."""
    model_type, dtype = ("qwen2_5_vl", "float32") if nf4 else ("qwen3_vl", "bfloat16")
    return {
        "architectures": ["RFM"],
        "model_type": model_type,
        "dtype": dtype,
        "image_token_id": tokenizer.token_to_id("<|image_pad|>"),
        "video_token_id": tokenizer.token_to_id("<|video_pad|>"),
        "vision_start_token_id": tokenizer.token_to_id("<|vision_start|>"),
        "vision_end_token_id": tokenizer.token_to_id("<|vision_end|>"),
        "text_config": {
            "model_type": f"{model_type}_text",
            "dtype": dtype,
            "vocab_size": shape.vocab_size,
            "bos_token_id": tokenizer.token_to_id("<|endoftext|>"),
            "eos_token_id": tokenizer.token_to_id("<|im_end|>"),
            "tie_word_embeddings": True,
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "hidden_act": "silu",
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_dim,
            "attention_bias": False,
            "rms_norm_eps": 1e-6,
            "max_position_embeddings": 262_144,
            "rope_theta": TEXT_THETA,
            "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": shape.mrope_section},
        },
        "vision_config": {
            "model_type": model_type,
            "dtype": dtype,
            "hidden_size": shape.vision_hidden,
            "intermediate_size": shape.vision_intermediate,
            "out_hidden_size": shape.hidden,
            "hidden_act": "gelu_pytorch_tanh",
            "depth": shape.vision_depth,
            "num_heads": shape.vision_heads,
            "deepstack_visual_indexes": shape.deepstack,
            "in_channels": 3,
            "patch_size": PATCH,
            "temporal_patch_size": TIME_SLOTS,
            "spatial_merge_size": MERGE,
            "num_position_embeddings": POSITIONS,
        },
    }
