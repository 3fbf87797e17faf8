"""The way to a server: its address, the proxy and the certificates. Requests and streams take the same one."""

import ssl
import urllib.request
from contextlib import suppress
from ipaddress import ip_address

import httpx

from headway.errors import ConfigError

DEFAULT_URL = "http://localhost:8000"


def address(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(_with_scheme(text))
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url.copy_with(path=url.path.rstrip("/") + "/")
    raise ConfigError(f"{text!r} is not a server's address. Write it like {DEFAULT_URL}.")


def proxy_for(url: httpx.URL) -> str | None:
    """From the environment. To a proxy, this machine's name for itself means the proxy's own machine."""
    if _is_this_machine(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return _with_scheme(proxy) if proxy else None


def certificates(url: httpx.URL) -> ssl.SSLContext:
    """Those of httpx and the system's. Loading them takes longer than a request, so plain HTTP does without."""
    if url.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(
            f"Cannot read the certificates ({error.strerror}). Point SSL_CERT_FILE at a PEM file, or unset it."
        ) from None
    context.load_default_certs()
    return context


def _with_scheme(text: str) -> str:
    return text if "://" in text else f"http://{text}"


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"
