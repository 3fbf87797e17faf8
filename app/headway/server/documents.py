"""JSON from a client, measured before it is parsed."""

import re
from itertools import accumulate
from typing import Any

from pydantic_core import from_json

from headway.config.settings import ServerSettings
from headway.errors import RequestError, TooLarge

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[][{}]")
MAX_STRINGS = 10_000


def read_json(text: str, settings: ServerSettings) -> Any:
    """Raises ValueError for what is not JSON. A long string, such as an image in base64, is cheap and so allowed."""
    structure, strings = _STRING.subn("", text, MAX_STRINGS)
    if strings == MAX_STRINGS or len(structure) > settings.max_text_bytes:
        raise TooLarge("The JSON holds too many values. Send frames as files, not as lists.", "text_too_long")
    depths = accumulate(1 if bracket[0] in "[{" else -1 for bracket in _BRACKET.finditer(structure))
    if any(depth > settings.max_json_depth for depth in depths):
        raise RequestError(
            f"The JSON is nested over {settings.max_json_depth} deep, which --max-json-depth sets.", "json_too_deep"
        )
    return from_json(text)
