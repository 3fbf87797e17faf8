"""Who may score."""

import hmac
import ipaddress

from starlette.requests import HTTPConnection

from headway.config.settings import ServerSettings
from headway.errors import ConfigError, Unauthorized
from headway.server.state import Shared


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


async def authorize(connection: HTTPConnection, state: Shared) -> None:
    if (key := state.settings.api_key) is None:
        return
    scheme, _, sent = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(sent.strip().encode("latin-1"), key.encode()):
        raise Unauthorized("This server needs its key, in the header `Authorization: Bearer KEY`.")
