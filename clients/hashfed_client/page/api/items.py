"""Browsing the owner's own items, with their labels and suggested classes."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from hashfed.filters import parse_filters
from hashfed.query import filter_of
from hashfed_client.labelling.files import label_table
from hashfed_client.labelling.overview import ItemSummary, Overview
from hashfed_client.page.api.search import csv_file
from hashfed_client.page.known_fields import KnownFields, filter_hints
from hashfed_client.page.searching import Typed
from hashfed_client.page.services import Reader

routes = APIRouter(tags=["items"])


class ItemsQuery(Typed):
    find: str = ""
    """Words that must all be part of the id, title or text, in any letter case."""
    id: str | None = None
    """Only this exact id."""
    modality: str = ""
    where: list[str] = Field(default_factory=list)
    """Filters on fields, such as `year>=1990`."""
    show: Literal["all", "labelled", "unlabelled", "changed"] = "all"
    """`changed` lists the items whose suggestion the latest retraining changed."""
    label: str = ""
    """Only items that are labelled with this class."""
    suggested: str = ""
    """Only unlabelled items for which this class is suggested."""
    order: Literal["id", "surest", "least_sure"] = "id"
    offset: int = Field(0, ge=0)
    limit: int = Field(48, ge=1, le=1_000)


class Guess(Typed):
    name: str
    probability: float


class OwnItem(Typed):
    modality: str
    id: str
    title: str | None
    text: str | None
    fields: dict[str, str]
    has_file: bool
    """Whether it has a file, from which a preview may be made."""
    label: list[str]
    suggestion: list[str]
    """What the owner's models make of it, whatever its label."""
    suggested_before: list[str] | None
    """Only where the latest retraining changed the suggestion."""
    certainty: float
    guesses: list[Guess]


class ItemsReply(Typed):
    items: list[OwnItem]
    total: int
    next: int | None
    """The `offset` of the next page; null on the last."""
    notices: list[str]
    last_change: int
    """As in the status. Once that is higher, this page may be out of date."""


class ClassCount(Typed):
    name: str
    labelled: int
    suggested: int
    """Of the items that have no label."""


def _tests(overview: Overview, query: ItemsQuery) -> Iterator[Callable[[ItemSummary], bool]]:
    if words := query.find.casefold().split():
        yield lambda one: all(word in one.words for word in words)
    if query.id is not None:
        yield lambda one: one.id == query.id
    if query.modality:
        yield lambda one: one.modality == query.modality
    if where := filter_of(parse_filters(query.where)):
        yield lambda one: all(name in one.fields and one.fields[name] in where[name] for name in where)
    if query.show == "changed":
        yield lambda one: (one.modality, one.id) in overview.suggested_before
    elif query.show != "all":
        yield lambda one: bool(one.label) == (query.show == "labelled")
    if query.label:
        label = overview.space.class_list.position(query.label, "label")
        yield lambda one: label in one.label
    if query.suggested:
        suggested = overview.space.class_list.position(query.suggested, "suggested")
        yield lambda one: not one.label and suggested in one.suggestion


def _described(overview: Overview, one: ItemSummary) -> OwnItem:
    before = overview.suggested_before.get((one.modality, one.id))
    return OwnItem(
        modality=one.modality,
        id=one.id,
        title=one.title,
        text=one.text,
        fields=dict(one.fields),
        has_file=one.has_file,
        label=overview.names(one.label),
        suggestion=overview.names(one.suggestion),
        suggested_before=None if before is None else overview.names(before),
        certainty=one.certainty,
        guesses=[Guess(name=overview.space.classes[k], probability=p) for k, p in one.guesses],
    )


@routes.get("/items")
def items(own: Reader, query: Annotated[ItemsQuery, Query()]) -> ItemsReply:
    """A page of this owner's items."""
    last_change, overview = own.collection.head().last, own.overview()
    found, end, notices = list(overview.items.values()), query.offset + query.limit, []
    for passes in _tests(overview, query):
        found = list(filter(passes, found))
    if query.order != "id":
        found = sorted(found, key=lambda one: one.certainty, reverse=query.order == "surest")
    if query.where and not found:
        known = KnownFields(overview.fields).by_name()
        notices.append(" ".join(filter_hints(filter_of(parse_filters(query.where)), known)))
    return ItemsReply(
        items=[_described(overview, one) for one in found[query.offset : end]],
        total=len(found),
        next=end if end < len(found) else None,
        notices=notices,
        last_change=last_change,
    )


@routes.get("/classes")
def classes(own: Reader) -> list[ClassCount]:
    """The federation's classes, with how many of this owner's items each has."""
    overview = own.overview()
    return [
        ClassCount(name=name, labelled=overview.labelled[k], suggested=overview.suggested[k])
        for k, name in enumerate(overview.space.classes)
    ]


@routes.get("/labels.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def labels_as_csv(own: Reader) -> Response:
    """Every item's label, and where it came from."""
    return csv_file("labels.csv", label_table(own.client.labels()).csv())
