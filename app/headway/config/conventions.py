"""What models.yaml and the commands have in common. It needs no pydantic, which takes longer than reading headers."""

import re
from pathlib import Path

SPARE = 2 * 10**9
"""The default memory beyond the weights. With Robometer-4B in NF4 that leaves 3 GB of an 8 GB card to a policy."""
MIN_WEIGHTS = 4_000_000


def path_or_hub_id(text: str, folder: Path = Path()) -> Path | str:
    """`owner/name` or `owner/name@revision` is a hub id, unless it exists in `folder` or ends as weights do."""
    hub_id = re.fullmatch(r"[^./~][^/@]*/[^/@]+(@.+)?", text)
    if hub_id and not (folder / text).exists() and not text.endswith((".gguf", ".safetensors")):
        return text
    return (folder / Path(text).expanduser()).absolute()
