"""Searching, and previews of the hits."""

import base64
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from hashfed.query import filter_of
from hashfed.space.codespace import CodeSpace
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_K
from hashfed_client.page import searching
from hashfed_client.page.known_fields import KnownFields, filter_hints
from hashfed_client.page.searching import SearchBody, Typed
from hashfed_client.page.services import Reader, Services
from hashfed_client.previews import PREVIEW_CHARACTERS, PREVIEW_PIXELS, preview_of, small_png, thumbnail
from hashfed_client.results import GAPS, Hit, Result, first_hits, hit_table, unknown_modalities
from hashfed_client.store.space import read_space

# By content, unrelated items score about 0, and the best of a thousand of them 0.5.
_UNRELATED_CONTENT = 0.1

routes = APIRouter(tags=["search"])


class SearchRequest(SearchBody):
    """Give `text`, `file` or both; or one of `item`, `classes` and `like`."""

    include_unrelated: bool = True
    """Whether the ranking goes on into items that share neither a class nor any content with the query."""


class FoundHit(Typed):
    owner: str
    modality: str
    id: str
    score: float
    classes: list[str]
    """Those that its code suggests, likeliest first."""
    fields: dict[str, str]
    matched: str
    """class, content or both."""
    weak: bool
    """An unrelated item could have matched as well."""
    contact: str | None
    """Whom to ask for the item, if its owner says."""
    title: str | None
    link: str | None
    text: str | None


class SearchReply(Typed):
    hits: list[FoundHit]
    missing: dict[str, str]
    """Each owner whose items are left out, wholly or in part, and why."""
    next: str | None
    """The page marker for `after`; null on the last page."""
    notices: list[str]
    unrelated_left_out: bool


class Preview(Typed):
    gap: str | None
    """Why the owner gave no preview."""
    title: str
    link: str
    text: str
    image: str | None
    """A PNG, as a `data:` address."""


def csv_file(name: str, text: str) -> Response:
    # Without the mark, Excel does not read it as UTF-8.
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv")


def _is_related(space: CodeSpace, asked: set[str], by_content: bool, hit: Hit) -> bool:
    """`asked` are the classes that the search names, if any."""
    if not hit.weak or asked.intersection(hit.classes):
        return True
    if by_content:
        return hit.score >= _UNRELATED_CONTENT
    # A query of several labels may have one in common with an item, and still give it a low score.
    return space.multi_label and not asked


def _found(own: Services, body: SearchRequest) -> tuple[Result, bool]:
    """The result, and whether unrelated items were left out of it."""
    result = searching.search(own, body, min(body.k + 1, MAX_K))
    own.fields_seen.note(pair for hit in result.hits for pair in hit.fields.items())
    if not (result.hits or body.after):
        hints = unknown_modalities(body.modalities, own.link.members()) if body.modalities else []
        if body.where and not hints:
            hints = [" ".join(filter_hints(filter_of(body.where), fields(own)))]
        return replace(result, notices=(*result.notices, *hints)), False
    space, page = read_space(own.folder), first_hits(result, body.k)
    if body.include_unrelated or not result.hits:
        return page, False
    asked = {space.classes[space.class_list.position(name)] for name in body.classes or ()}
    by_content = not asked and body.match != "class" and own.models.details() is not None
    is_related = partial(_is_related, space, asked, by_content)
    related, goes_on = list(filter(is_related, page.hits)), is_related(result.hits[-1])
    left_out = len(related) < len(page.hits) or not goes_on
    return replace(page, hits=related, next=page.next if goes_on else None), left_out


def _contacts(own: Services, result: Result) -> dict[str, str]:
    return {one.name: one.contact for one in (own.link.members() if result.hits else ()) if one.contact}


@routes.post("/search")
def search(own: Reader, body: SearchRequest) -> SearchReply:
    """Search the federation."""
    result, left_out = _found(own, body)
    contacts, names = _contacts(own, result), FoundHit.model_fields.keys() - {"contact"}
    return SearchReply(
        hits=[
            FoundHit(**{name: getattr(hit, name) for name in names}, contact=contacts.get(hit.owner))
            for hit in result.hits
        ],
        missing=result.missing,
        next=result.next,
        notices=list(result.notices),
        unrelated_left_out=left_out,
    )


@routes.post("/search.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def search_as_csv(own: Reader, body: SearchRequest) -> Response:
    """The same hits, as a table for a spreadsheet."""
    result, _ = _found(own, body)
    table, contacts = hit_table([result], body.previews), _contacts(own, result)
    table.columns = [*table.columns[1:], "owner's contact"]
    table.rows = [
        (*row[1:], contacts.get(hit.owner)) for row, hit in zip(table.rows, result.hits, strict=True)
    ]
    return csv_file("hits.csv", table.csv())


@routes.get("/fields")
def fields(own: Reader, only_own: bool = False) -> dict[str, list[str]]:
    """The fields of this owner's items and of the hits that it has seen, each with up to 500 values."""
    return KnownFields(
        [*sorted(own.overview().fields), *(() if only_own else own.fields_seen.pairs())]
    ).by_name()


@routes.get("/preview")
def preview(
    own: Reader,
    owner: str,
    modality: str,
    id: str,
    pixels: Annotated[int, Query(ge=16, le=1024, description="The size of an own picture.")] = PREVIEW_PIXELS,
) -> Preview:
    """What an item's owner shows of it. This owner's own items are shown whatever it shares."""
    if owner != own.client.name:
        shown = own.link.preview(pb.PreviewRequest(owner=owner, modality=modality, id=id))
        image = shown.image if small_png(shown.image) else b""
    elif found := own.collection.find(id, modality):
        shown = preview_of(found[0], ("title", "link", "preview"), with_image=False)
        image = thumbnail(found[0].file, pixels) if found[0].file else b""
    else:
        shown, image = pb.PreviewResponse(), b""
    return Preview(
        gap=GAPS.get(shown.gap, "no answer") if shown.gap else None,
        title=shown.title[:PREVIEW_CHARACTERS],
        link=shown.link,
        text=shown.text[:PREVIEW_CHARACTERS],
        image=f"data:image/png;base64,{base64.b64encode(image).decode()}" if image else None,
    )
