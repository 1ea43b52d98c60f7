"""Who may talk to a page, and what a browser may do with its replies."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hashfed.web.refusals import RequestError

TOKEN_HEADER = "hashfed-token"
MAX_UPLOAD_BYTES = 20 * 10**6
# A file travels as base64, beside the rest of its request.
_MAX_BODY_BYTES = MAX_UPLOAD_BYTES * 4 // 3 + 10**5
_LOOPBACK = ("127.0.0.1", "localhost")
_REPLY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_FOREIGN = RequestError(
    403, "foreign_site", "This page does not answer other sites.", "Open the page itself."
)


@dataclass(frozen=True)
class Guard:
    """Only the page's own files, which hold no data, are served without a token.

    The token travels in a header and never in a cookie, which every other port of the host would receive.
    """

    app: ASGIApp
    tokens: Mapping[str, bool]
    """Whether each may write. The routes read that from `request.state.may_write`."""
    public_host: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_REPLY_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        may_write = scope.setdefault("state", {})["may_write"] = self._may_write(headers)
        refusal = self._refusal(scope["path"], headers, has_token=may_write is not None)
        await (refusal.reply(scope["path"]) if refusal else self.app)(scope, receive, send_with_policy)

    def _may_write(self, headers: Headers) -> bool | None:
        """None without a known token. Behind a proxy, Authorization may hold the proxy's own password."""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = [headers.get(TOKEN_HEADER, ""), bearer.strip() if scheme.lower() == "bearer" else ""]
        known = (
            writes
            for token, writes in self.tokens.items()
            if any(secrets.compare_digest(one.encode(), token.encode()) for one in given)
        )
        return min(known, default=None)

    def _refusal(self, path: str, headers: Headers, *, has_token: bool) -> RequestError | None:
        host = headers.get("host", "").lower()
        # Any port will do on loopback, so that an SSH tunnel works.
        if host != self.public_host and host.partition(":")[0] not in _LOOPBACK:
            fix = "For a proxy, give --public-host."
            return RequestError(403, "unknown_host", "This page is not served under that name.", fix)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _FOREIGN
        if path == "/" or path.startswith("/static/"):
            return None
        if headers.get("sec-fetch-site") not in (None, "same-origin", "none"):
            return _FOREIGN
        if not has_token:
            fix = "Open the link that the command printed."
            return RequestError(401, "bad_token", "The token is missing or wrong.", fix)
        if "transfer-encoding" in headers:
            fix = "Send Content-Length."
            return RequestError(411, "no_length", "The request does not state its length.", fix)
        if int(headers.get("content-length", 0)) > _MAX_BODY_BYTES:
            fix = f"A file may have {MAX_UPLOAD_BYTES // 10**6} MB."
            return RequestError(413, "too_large", "The request is too large.", fix)
        return None
