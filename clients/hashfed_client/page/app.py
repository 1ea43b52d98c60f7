"""The owner's page with all of its routes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPBearer

from hashfed.web.pages import new_page
from hashfed.web.refusals import API, Problem
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink
from hashfed_client.page import unversioned
from hashfed_client.page.api import editing, items, search, status, training
from hashfed_client.page.api.errors import explained
from hashfed_client.page.services import Services


@contextmanager
def owner_page(folder: OwnerFolder, link: BrokerLink | None = None) -> Iterator[FastAPI]:
    with closing(Services(folder, link or BrokerLink(folder))) as services:
        page = new_page(Path(__file__).parent / "static", partial(explained, folder))
        page.state.services = services
        page.include_router(unversioned.routes, include_in_schema=False)
        # The guard checks the token. This only names it in the OpenAPI document.
        api = APIRouter(prefix=API, dependencies=[Depends(HTTPBearer(auto_error=False))])
        for subject in (search, items, editing, training, status):
            api.include_router(subject.routes, responses={"default": {"model": Problem}})
        page.include_router(api)

        @page.get(f"{API}/openapi.json", include_in_schema=False)
        @cache
        def document() -> dict[str, Any]:
            # A relative address holds under whatever path a proxy serves the page.
            return get_openapi(
                title="hashfed owner", version="1", routes=page.routes, servers=[{"url": "../.."}]
            )

        yield page
