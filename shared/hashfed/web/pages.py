"""The application that each page starts from."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from hashfed.errors import HashfedError
from hashfed.web.refusals import API, RequestError


def _as_it_is(error: HashfedError) -> RequestError:
    return RequestError(400, "refused", str(error), "")


def new_page(static: Path, explain: Callable[[HashfedError], RequestError] = _as_it_is) -> FastAPI:
    """Serves `static`, with its index.html at the root. `explain` words the errors of the versioned API."""
    page = FastAPI(openapi_url=None, redirect_slashes=False)
    page.mount("/static/shared", StaticFiles(directory=Path(__file__).parent / "static"))
    page.mount("/static", StaticFiles(directory=static))

    @page.get("/", include_in_schema=False)
    def index() -> Response:
        return FileResponse(static / "index.html")

    @page.exception_handler(HashfedError)
    def refuse(request: Request, error: HashfedError) -> Response:
        path = request.scope["path"]
        return (explain if path.startswith(API) else _as_it_is)(error).reply(path)

    @page.exception_handler(RequestValidationError)
    def name_the_field(request: Request, error: RequestValidationError) -> Response:
        first, path = error.errors()[0], request.scope["path"]
        # Pydantic also names the branch of a union that it tried, as in list[str].
        steps = takewhile(lambda step: "[" not in step, map(str, first["loc"][1:]))
        place = "" if first["type"] == "json_invalid" else ".".join(steps)
        fix = "See openapi.json for its form." if place else "Send JSON, with Content-Type: application/json."
        fix *= path.startswith(API)
        return RequestError(
            400, "bad_request", f"Check {place or 'the request'}: {first['msg']}.", fix
        ).reply(path)

    @page.exception_handler(HTTPException)
    def name_the_route(request: Request, error: HTTPException) -> Response:
        code = {404: "not_found", 405: "wrong_method"}.get(error.status_code, "bad_request")
        refusal = RequestError(error.status_code, code, f"{error.detail}.", "Check the address and method.")
        return refusal.reply(request.scope["path"])

    @page.exception_handler(Exception)
    def admit_failure(request: Request, _: Exception) -> Response:
        fix = "Try again. If it lasts, tell whoever runs it; its log has the cause."
        return RequestError(500, "failed", "The page's server failed.", fix).reply(request.scope["path"])

    return page
