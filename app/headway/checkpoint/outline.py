"""A hub repository without its weights: sparse files that hold only what the readers of headers look at."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, constants, try_to_load_from_cache

from headway.checkpoint.bnb import STATE
from headway.checkpoint.hub import fetching, read_range, snapshot
from headway.checkpoint.shards import INDEX, read_file
from headway.checkpoint.source import ADAPTER_CONFIG, WEIGHTS_AND_CONFIG, Source
from headway.errors import CheckpointError

DOCUMENTS = ("config.json", "config.yaml", ADAPTER_CONFIG, INDEX)
THREADS = 16


def _fill(name: str, commit: str, path: Path, span: range) -> None:
    with path.open("r+b") as file:
        file.seek(span.start)
        file.write(read_range(name, commit, path.name, span))


def _begin(name: str, commit: str, path: Path, size: int) -> list[tuple[Path, range]]:
    """Write a document, or a shard's header. Returns where the shard has bitsandbytes' notes of each weight's shape."""
    if isinstance(cached := try_to_load_from_cache(name, path.name, revision=commit), str):
        path.symlink_to(Path(cached).absolute())
        return []
    with path.open("wb") as file:
        file.truncate(size)
    if path.name in DOCUMENTS:
        _fill(name, commit, path, range(size))
        return []
    length = int.from_bytes(read_range(name, commit, path.name, range(min(8, size))), "little")
    if length <= min(size - 8, constants.SAFETENSORS_MAX_HEADER_LENGTH):  # Otherwise the reader says what is wrong.
        _fill(name, commit, path, range(8 + length))
    states = (entry.parts[""] for key, entry in read_file(path).items() if STATE in key)
    return [(path, range(state.offset, state.offset + state.nbytes)) for state in states]


def outline(where: str, scratch: Path) -> Source:
    """`id[@revision]`, made under `scratch`. Its tensors read as zeros, and the hub's cache is left as it is."""
    name, _, revision = where.partition("@")
    try:
        with fetching(where):
            commit = str(HfApi().model_info(name, revision=revision or None).sha)
            tree = HfApi().list_repo_tree(name, revision=commit)
            files = [x for x in tree if isinstance(x, RepoFile) and "/" not in x.path]
    except CheckpointError:
        with suppress(CheckpointError):
            folder = snapshot(where, WEIGHTS_AND_CONFIG, cached_only=True)
            return Source(folder, folder.name)
        raise
    (folder := scratch / name).mkdir(parents=True)
    sizes = {folder / x.path: x.size for x in files if x.path in DOCUMENTS or x.path.endswith(".safetensors")}
    with fetching(where), ThreadPoolExecutor(THREADS) as pool:
        states = [x for found in pool.map(partial(_begin, name, commit), sizes, sizes.values()) for x in found]
        list(pool.map(lambda state: _fill(name, commit, *state), states))
    return Source(folder, commit)
