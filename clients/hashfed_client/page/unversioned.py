"""The routes of release 0.1.0, for programs that use them. The page does not."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from hashfed.web.guard import MAX_UPLOAD_BYTES
from hashfed_client.page import searching
from hashfed_client.page.api import search, status
from hashfed_client.page.query_kinds import input_kinds, wanted_files
from hashfed_client.page.services import Reader
from hashfed_client.settings import read_config
from hashfed_client.status import OwnerStatus, owner_status
from hashfed_client.store.records import DetailRecord, Trained
from hashfed_client.store.space import read_space

_ITEMS_A_PAGE = 12
_NO_ENCODER = {
    "ready": "owner.yaml has no `train` block, and no `detail` model that reads it",
    "failed": "training failed",
}

routes = APIRouter(prefix="/api")
routes.get("/ledger")(status.ledger)
routes.get("/preview")(search.preview)


def why_not(status: OwnerStatus, trained: Trained | None, details: DetailRecord | None) -> dict[str, str]:
    """Each kind of query that this owner cannot make, with the reason."""
    kinds, embeds, reasons = input_kinds(trained), details.embeds if details else (), {}
    if not status.items:
        reasons["item"] = "this owner has none"
    if status.revision is None:
        reasons["classes"] = "the class list has not arrived; start `hashfed owner run`"
    no_text = "the encoder was not trained on raw text, and no `detail` model reads it"
    no_file = "the encoder needs a file for each view; use `hashfed search`"
    if not (trained and trained.file):
        cause = _NO_ENCODER.get(status.state, "training has not finished")
        no_text = no_file = f"there is no encoder, as {cause}"
    if "text" not in (*kinds.values(), *embeds):
        reasons["text"] = no_text
    if not (kinds or embeds):
        reasons["file"] = no_file
    return reasons


@routes.get("/status")
def whole_status(own: Reader) -> dict[str, Any]:
    found, trained = owner_status(own.folder), own.collection.trained()
    details = own.collection.detail_record() if found.detail else None
    kinds, files = input_kinds(trained), wanted_files(trained, details)
    return asdict(found) | {
        "ways": {"why_not": why_not(found, trained, details), "kinds": kinds, "files": files},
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
