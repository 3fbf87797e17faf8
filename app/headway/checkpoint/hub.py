"""The Hugging Face hub's client, with a bound on each wait and its failures in Headway's words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx  # type: ignore[attr-defined]

from headway.errors import CheckpointError, HubUnreachable

_LOST = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError, httpx.ProxyError)
_LOST_BY_XET = (ConnectionError, TimeoutError)
_LOG_IN = "set HF_TOKEN or run `hf auth login`"


def _bound_waits(request: httpx.Request) -> None:
    """The client asks for a repository's commit and files with no time limit, so a stalled hub would hang it."""
    waits = request.extensions["timeout"]
    request.extensions["timeout"] = {stage: wait or constants.HF_HUB_DOWNLOAD_TIMEOUT for stage, wait in waits.items()}


def _explained(where: str, error: BaseException) -> CheckpointError:
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:  # Why the cache was turned to.
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    match error:
        case errors.OfflineModeIsEnabled():
            cause = f"HF_HUB_OFFLINE is set, and {constants.HF_HUB_CACHE} has no whole copy of it"
        case errors.GatedRepoError():
            cause = f"it is gated. Ask for access on its page, then {_LOG_IN}"
        case errors.RepositoryNotFoundError():
            cause = f"there is no such repository. If it is private, {_LOG_IN}"
        case errors.RevisionNotFoundError():
            cause = "the repository has no such branch, tag or commit"
        case _ if status in (401, 403):
            cause = f"access was refused with status {status}. Check the name. If it is private, {_LOG_IN}"
        case _ if (
            status in (408, 429)
            or status >= 500
            or isinstance(error, _LOST + _LOST_BY_XET)
            or str(error).startswith("Consistency check failed")  # A plain OSError, for a body that ended early.
        ):
            return HubUnreachable(
                f"The Hugging Face hub did not deliver '{where}' ({f'status {status}' if status else error}), and "
                "the cache has no whole copy. Check the connection, and try again."
            )
        case OSError(strerror=str(reason), filename=path):
            cause = f"cannot write to {path or constants.HF_HUB_CACHE}: {reason}. HF_HUB_CACHE moves the cache"
        case _:
            cause = str(error).strip().removesuffix(".")
    return CheckpointError(f"'{where}' is not a folder here and cannot be fetched from the Hugging Face hub: {cause}.")


@contextmanager
def fetching(where: str) -> Iterator[None]:
    """Around any use of the client. A failure that may pass by itself is raised as `HubUnreachable`."""
    try:
        if _bound_waits not in (hooks := huggingface_hub.get_session().event_hooks["request"]):
            hooks.append(_bound_waits)
        yield
    except CheckpointError:
        raise
    except Exception as error:  # The client's errors have no common root.
        raise _explained(where, error) from None


def snapshot(where: str, files: Sequence[str], cached_only: bool = False) -> Path:
    """The folder in the hub's cache that has these top-level `files` of `id[@revision]`. It is named by its commit."""
    name, _, revision = where.partition("@")
    with fetching(where):
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision or None,
            allow_patterns=list(files),
            ignore_patterns="*/*",
            local_files_only=cached_only,
        )
    return Path(folder)


def read_range(name: str, commit: str, file: str, span: range) -> bytes:
    """These bytes of a repository's file. Call it inside `fetching`."""
    if not span:
        return b""
    url, found = huggingface_hub.hf_hub_url(name, file, revision=commit), bytearray()
    headers = build_hf_headers() | {"range": f"bytes={span[0]}-{span[-1]}", "accept-encoding": "identity"}
    with huggingface_hub.get_session().stream("GET", url, headers=headers) as response:
        hf_raise_for_status(response)
        if span.start and response.status_code != httpx.codes.PARTIAL_CONTENT:
            raise CheckpointError(f"{constants.ENDPOINT} serves only whole files. Run `hf download {name}` first.")
        for chunk in response.iter_bytes():
            found += chunk
            if len(found) > len(span):  # A mirror may ignore the range.
                break
    if len(found) < len(span):
        raise ConnectionError(f"{file} ended early")
    return bytes(found[: len(span)])
