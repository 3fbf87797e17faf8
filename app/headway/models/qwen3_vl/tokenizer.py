"""Text to token ids, in such a way that no text can spell a special token."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import tokenizers

from headway.checkpoint.source import Source
from headway.errors import CheckpointError


class Tokenizer:
    def __init__(self, source: Source, appended: Sequence[str] = ()) -> None:
        """`appended` are special tokens that follow the tokenizer's own, in order, unless it has them."""
        definition = source.read("tokenizer.json")
        try:
            self._special = {token["content"]: token["id"] for token in definition["added_tokens"]}
            plain: dict[str, object] = dict(definition, added_tokens=[], truncation=None, padding=None)
            self._plain = tokenizers.Tokenizer.from_str(json.dumps(plain))
        except Exception as error:  # The library raises nothing narrower.
            raise CheckpointError(f"{source.folder / 'tokenizer.json'} is damaged: {error}") from None
        self.size = max([self._plain.get_vocab_size() - 1, *self._special.values()]) + 1
        for name in appended:
            if name not in self._special:
                self._special[name], self.size = self.size, self.size + 1
        self._source = source
        self.text = lru_cache(1024)(self._text)

    def definition(self) -> dict[str, Any]:
        """A tokenizer.json that has the appended tokens too."""
        definition = self._source.read("tokenizer.json")
        flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
        tokens = {name: {"id": at, "content": name, **flags} for name, at in self._special.items()}
        tokens |= {token["content"]: token for token in definition["added_tokens"]}
        return definition | {"added_tokens": list(tokens.values())}

    def _text(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are left out."""
        return self._plain.decode(ids)

    def special(self, name: str) -> int:
        if name not in self._special:
            raise CheckpointError(f"The tokenizer has no {name}, so it is not this model's. Check `base`.")
        return self._special[name]
