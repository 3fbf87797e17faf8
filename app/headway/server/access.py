"""Who may score: whoever has the key or, where there is none, anything but another site's web page."""

import hashlib
import hmac
import ipaddress

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from headway.config.settings import ServerSettings
from headway.errors import ConfigError, Forbidden, Unauthorized
from headway.server.problems import documented
from headway.server.state import Shared

PRIVATE_DOMAINS = (".localhost", ".local", ".internal")
"""Nobody can register a name in these."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(settings: ServerSettings) -> None:
    if settings.api_key and settings.no_auth:
        raise ConfigError("--api-key and --no-auth contradict each other. Give one.")
    if not (is_loopback(settings.host) or settings.api_key or settings.no_auth):
        raise ConfigError(
            f"On '{settings.host}' other machines can reach the server. Set --api-key (or HEADWAY_API_KEY), or "
            "pass --no-auth if the network is trusted."
        )


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, sent = headers.get("authorization", "").partition(" ")
    # Digests have one length, so the time taken does not tell the key's.
    digests = (hashlib.sha256(each).digest() for each in (sent.strip().encode("latin-1"), key.encode()))
    if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
        raise Unauthorized("This server needs its key, in the header `Authorization: Bearer KEY`.")


def _name(authority: str) -> str:
    """The host of `host:port`."""
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def _can_be_rebound(name: str) -> bool:
    """Whether a stranger could own the name, and point it at this machine once their page has loaded."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." in name and not name.endswith(PRIVATE_DOMAINS)
    return False


def _check_page(headers: Headers, settings: ServerSettings) -> None:
    """Browsers send `Origin` with each POST and WebSocket, and let no script set it, `Host` or `Sec-Fetch-Site`."""
    host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
    scheme, _, page = origin.partition("://")
    vouched = headers.get("sec-fetch-site") == "same-origin"
    own = vouched or page in (host, headers.get("x-forwarded-host")) or _name(page) in settings.allowed_hosts
    if origin and not own:
        raise Forbidden(
            f"A page from {origin[:80]!r} may not use this server, which has no key. If that is the server's own page "
            "behind a proxy, add its host name to --allowed-hosts, or set --api-key.",
            "cross_origin",
        )
    # The server speaks no TLS, so a page that came over it came through a proxy, and not by DNS rebinding.
    proxied = scheme == "https" if origin else vouched
    known = proxied or _name(host) in settings.allowed_hosts or not _can_be_rebound(_name(host))
    if not known and (origin or not settings.no_auth):
        raise Forbidden(
            f"This server has no key, and does not answer to the name {_name(host)[:80]!r}. Add the name to "
            "--allowed-hosts, or set --api-key.",
            "unknown_host",
        )


async def authorize(connection: HTTPConnection, state: Shared) -> None:
    if state.settings.api_key is None:
        _check_page(connection.headers, state.settings)
    else:
        _check_key(connection.headers, state.settings.api_key)


def guarded_router(*statuses: int) -> APIRouter:
    """For routes that are not open to all, and that may answer with these errors."""
    described = HTTPBearer(auto_error=False, description="Only where the server has a key.")
    return APIRouter(dependencies=[Depends(authorize), Depends(described)], responses=documented(401, 403, *statuses))


def scoring_router() -> APIRouter:
    return guarded_router(404, 413, 422, 429, 500, 503)
