"""The application that each page starts from."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles

from hashfed.errors import HashfedError
from hashfed.web.guard import refusal


def new_page(static: Path) -> FastAPI:
    """Serves `static`, with its index.html at the root. Add the page's own routes under /api."""
    page = FastAPI(openapi_url=None, redirect_slashes=False)
    page.mount("/static/shared", StaticFiles(directory=Path(__file__).parent / "static"))
    page.mount("/static", StaticFiles(directory=static))

    @page.get("/")
    def index() -> Response:
        return FileResponse(static / "index.html")

    @page.exception_handler(HashfedError)
    def explain(_: Request, error: HashfedError) -> Response:
        return refusal(400, str(error))

    @page.exception_handler(RequestValidationError)
    def name_the_field(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(400, f"Check {'.'.join(map(str, first['loc'][1:])) or 'the request'}: {first['msg']}.")

    return page
