"""The routes of release 0.1.0, for programs that use them. The page does not."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from hashfed.web.guard import MAX_UPLOAD_BYTES
from hashfed_client.page import searching
from hashfed_client.page.api import search, status
from hashfed_client.page.query_kinds import query_kinds
from hashfed_client.page.services import Reader
from hashfed_client.settings import read_config
from hashfed_client.status import owner_status
from hashfed_client.store.space import read_space

_ITEMS_A_PAGE = 12

routes = APIRouter(prefix="/api")
routes.get("/ledger")(status.ledger)
routes.get("/preview")(search.preview)


@routes.get("/status")
def whole_status(own: Reader) -> dict[str, Any]:
    found, collection = owner_status(own.folder), own.collection
    return asdict(found) | {
        "ways": query_kinds(
            found, collection.trained(), collection.detail_record() if found.detail else None
        ),
        "cohort": found.cohort and {"state": found.cohort.state, "text": found.cohort.text()},
        "share": read_config(own.folder).share,
        "max_upload": MAX_UPLOAD_BYTES,
    }


@routes.get("/classes")
def classes(own: Reader) -> tuple[str, ...]:
    return read_space(own.folder).classes


@routes.get("/items")
def items(own: Reader, offset: Annotated[int, Query(ge=0, le=10**12)] = 0, id: str = "") -> dict[str, Any]:
    found = own.collection.find(id) if id else own.collection.items(offset, _ITEMS_A_PAGE + 1)
    return {
        "items": [
            {"modality": item.modality, "id": item.id, "title": item.title or item.text}
            for item in found[:_ITEMS_A_PAGE]
        ],
        "next": offset + _ITEMS_A_PAGE if len(found) > _ITEMS_A_PAGE else None,
    }


@routes.get("/members")
def members(own: Reader) -> list[dict[str, Any]]:
    return [one.model_dump(include={"name", "modalities", "previews"}) for one in status.owners(own)]


@routes.post("/search")
def hits(own: Reader, body: searching.SearchBody) -> dict[str, Any]:
    result = asdict(searching.search(own, body, body.k))
    for hit in result["hits"]:
        del hit["code"]
    return result
