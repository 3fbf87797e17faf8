"""A made-up byte-level BPE that splits English prompts into about as many tokens as Qwen's does."""

import json

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Each token's place in the run of special tokens that ends the vocabulary. The gaps are tokens Robometer never uses.
SPECIAL_PLACES = {
    "<|endoftext|>": 0,
    "<|im_start|>": 1,
    "<|im_end|>": 2,
    "<|vision_start|>": 9,
    "<|vision_end|>": 10,
    "<|image_pad|>": 12,
    "<|video_pad|>": 13,
    "<|split_token|>": 26,
    "<|reward_token|>": 27,
    "<|pref_token|>": 28,
    "<|sim_token|>": 29,
    "<|prog_token|>": 30,
}
SPECIAL_COUNT = max(SPECIAL_PLACES.values()) + 1

# Words that follow a space, from the prompts and from common tasks.
WORDS = """
    A Also B If Picture Return Trajectory Given ' a along and at between completed completing each evaluate far first
    float for frame how is makes more not of one performing predict preference progress robot same second starting
    state task the these towards trajectories trajectory two video when where which
    block blue bottle bowl box brown button cube cubes cup door down drawer from green in into it left lid off on
    other out plate pot red right stack stick table then to towel up with yellow
"""
# Pieces with no space before them: a task's verb follows a quote.
PIECES = """
    user The Given This Now Picture .Picture .This '. ',
    close fold insert lift move open pick place pour press pull push put stack turn wipe Open Pick Place Put
"""


def build_tokenizer(vocab_size: int) -> Tokenizer:
    """A tokenizer with exactly `vocab_size` ids. At Robometer-4B's size, the special tokens have their real ones."""
    trained = _around(models.BPE())
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    trained.train_from_iterator([f" {word}" for word in WORDS.split()] + PIECES.split(), trainer)
    bpe = json.loads(trained.to_str())["model"]

    vocabulary, ordinary = bpe["vocab"], vocab_size - SPECIAL_COUNT
    if len(vocabulary) > ordinary:
        raise ValueError(f"vocab_size is {vocab_size}; the tokenizer needs {len(vocabulary) + SPECIAL_COUNT} or more")
    vocabulary |= {f"[unused{index}]": index for index in range(len(vocabulary), ordinary)}

    tokenizer = _around(models.BPE(vocabulary, [tuple(pair) for pair in bpe["merges"]]))
    names = {place: name for name, place in SPECIAL_PLACES.items()}
    tokenizer.add_special_tokens([names.get(place, f"<|reserved_{place}|>") for place in range(SPECIAL_COUNT)])
    return tokenizer


def _around(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
