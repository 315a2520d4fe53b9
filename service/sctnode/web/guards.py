"""What holds for every request, before any route sees it: its size, where it comes from, and the answer's headers."""

from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SAFE_METHODS = ("GET", "HEAD")
MAX_BODY_BYTES = 64 * 1024
UPLOAD_PATH = "/api/uploads"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass(frozen=True)
class Guards:
    app: ASGIApp
    max_upload_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                if scope["scheme"] == "https":
                    headers["Strict-Transport-Security"] = "max-age=31536000"
            await send(message)

        await (self._refusal(scope) or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["method"] not in SAFE_METHODS and _is_from_another_site(headers):
            return JSONResponse({"detail": "A page of another site may not send this request."}, 403)
        # The server reads no further than the stated length, so that is all there is to check.
        if "Transfer-Encoding" in headers:
            return JSONResponse({"detail": "Send the body with a Content-Length."}, 411)
        limit = self.max_upload_bytes if scope["path"] == UPLOAD_PATH else MAX_BODY_BYTES
        if int(headers.get("Content-Length", 0)) > limit:
            return JSONResponse({"detail": f"The request is larger than the limit of {limit:,} bytes."}, 413)
        return None


def _is_from_another_site(headers: Headers) -> bool:
    """Whether a browser says that another site caused the request.

    This also protects the login form, which has no login to tie a token to. Programs send neither header.
    """
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return "Origin" in headers and headers["Origin"].partition("://")[2] != headers.get("Host")
