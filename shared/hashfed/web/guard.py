"""Who may talk to a page, and what a browser may do with its replies."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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


def refusal(status: int, text: str) -> JSONResponse:
    return JSONResponse({"error": text}, status)


@dataclass(frozen=True)
class Guard:
    """Only the page's own files, which hold no data, are served without the token.

    The token travels in a header and never in a cookie, which every other port of the host would receive.
    """

    app: ASGIApp
    token: str
    public_host: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_REPLY_HEADERS)
            await send(message)

        answer = self._refusal(scope["path"], Headers(scope=scope)) or self.app
        await answer(scope, receive, send_with_policy)

    def _refusal(self, path: str, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "").lower()
        # Any port will do on loopback, so that an SSH tunnel works.
        if host != self.public_host and host.partition(":")[0] not in _LOOPBACK:
            return refusal(403, "This page is not served under that name. For a proxy, give --public-host.")
        foreign = refusal(403, "This page does not answer other sites.")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return foreign
        if path == "/" or path.startswith("/static/"):
            return None
        if headers.get("sec-fetch-site") not in (None, "same-origin", "none"):
            return foreign
        if not secrets.compare_digest(headers.get(TOKEN_HEADER, "").encode(), self.token.encode()):
            return refusal(401, "The token is missing or wrong. Open the link that the command printed.")
        if "transfer-encoding" in headers:
            return refusal(411, "The request does not state its length. Send Content-Length.")
        if int(headers.get("content-length", 0)) > _MAX_BODY_BYTES:
            return refusal(413, f"The request is too large. A file may have {MAX_UPLOAD_BYTES // 10**6} MB.")
        return None
