"""The way to the coordinator. Left alone, httpx and gRPC would each read other proxy variables."""

import base64
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx

from hashfed.errors import HashfedError
from hashfed.trust.invites import address
from hashfed.wire.protocol import KEEP_ALIVE_SECONDS

_TIMEOUT_SECONDS = 25


def proxy_for(host: str) -> httpx.Proxy | None:
    """The proxy that the environment names for HTTPS to `host`. Loopback never has one."""
    known = getproxies()
    named = known.get("https") or known.get("all")
    if not named or _is_direct(host, known.get("no", "")):
        return None
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(named if "://" in named else f"http://{named}")
        if proxy.url.scheme == "http" and proxy.url.host:
            return proxy
    # The value is not shown, since it may hold a password.
    raise HashfedError(
        f"{'https' if 'https' in known else 'all'}_proxy does not name an HTTP proxy, the only kind that "
        f"can carry gRPC. Set https_proxy to http://HOST:PORT, or add {host} to no_proxy."
    )


def _is_direct(host: str, no_proxy: str) -> bool:
    for network in ("127.0.0.0/8", "::1", *no_proxy.split(",")):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return host.lower().rstrip(".").rpartition(".")[2] == "localhost" or bool(proxy_bypass(host))


def proxy_address(proxy: httpx.Proxy) -> str:
    return address(proxy.url.host, proxy.url.port or 80)


def http_client(host: str, trust: ssl.SSLContext | bool) -> httpx.Client:
    limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)
    return httpx.Client(
        proxy=proxy_for(host), verify=trust, trust_env=False, timeout=_TIMEOUT_SECONDS, limits=limits
    )


def grpc_proxy_options(host: str) -> list[tuple[str, int | str]]:
    if (proxy := proxy_for(host)) is None:
        return [("grpc.enable_http_proxy", 0)]
    options: list[tuple[str, int | str]] = [("grpc.http_proxy", f"http://{proxy_address(proxy)}")]
    if proxy.raw_auth:
        # gRPC cannot read a URL whose password holds an @.
        credentials = base64.b64encode(b":".join(proxy.raw_auth)).decode()
        options.append(("grpc.http_connect_headers", f"Proxy-Authorization:Basic {credentials}"))
    return options
