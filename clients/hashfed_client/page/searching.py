"""A search that came over HTTP."""

import base64
import re
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from pydantic import Base64Bytes, BaseModel, Field

from hashfed.data.formats.folders import media_kind
from hashfed.errors import HashfedError
from hashfed.filters import Condition
from hashfed.query import Matching, texts
from hashfed.web.guard import MAX_UPLOAD_BYTES
from hashfed.web.refusals import RequestError
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_K
from hashfed_client.asking.inputs import InputReader, QueryInput
from hashfed_client.page.query_kinds import modality_of_file
from hashfed_client.page.services import Services
from hashfed_client.previews import PREVIEW_CHARACTERS, small_png
from hashfed_client.results import Result, Scope
from hashfed_client.training.models import OwnerModels

Values = list[str | int | float] | str | int | float

extracting = threading.Lock()
"""An extractor's tokenizer or model is not made to be used by several threads."""


class Typed(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """A request or reply, whose attributes' docstrings go into the OpenAPI document."""


class Upload(Typed, str_max_length=255):
    name: str
    """Its suffix tells the format."""
    content: Base64Bytes
    row: int = Field(default=0, ge=0)
    """Which row of a file of features."""

    @property
    def suffix(self) -> str:
        """Of the name, nothing else is ever used in a path."""
        return found[0] if (found := re.search(r"\.[A-Za-z0-9]{1,12}\Z", self.name)) else ""


class Like(Typed, str_max_length=1_000):
    """A hit, as a search gave it."""

    owner: str
    modality: str
    id: str
    classes: list[str] = []


class SearchBody(Typed, str_max_length=20_000):
    """Give `text`, `file` or both; or one of `item`, `classes` and `like`."""

    text: str | None = None
    file: Upload | None = None
    item: str | None = None
    """The id of one of the owner's own items."""
    classes: list[str] | None = None
    like: Like | None = None
    """Another owner's item is compared by its preview where it shares one, and otherwise by its classes."""
    modality: str | None = None
    """Which of the owner's own modalities the query is."""
    owners: list[str] = []
    modalities: list[str] = []
    where: dict[str, Values | dict[str, Values]] = {}
    """For each field, the values that pass; or, by each of the signs = != < <= > >=, a value or several."""
    max_per_owner: int | None = None
    include_own: bool = False
    k: int = Field(24, ge=1, le=MAX_K)
    after: str | None = None
    """The `next` of the page before."""
    match: Matching | None = None
    min_score: float | None = None
    previews: bool = False
    """Fill in each hit's title, link and text."""


def search(own: Services, body: SearchBody, k: int) -> Result:
    notices: tuple[str, ...] = ()
    if body.like:
        body, notices = _for_hit(own, body, body.like)
    for name, wanted in body.where.items():
        # In Python, a mapping without signs stands for its keys. Here it can only be a mistyped sign.
        if isinstance(wanted, dict):
            Condition.of(name, [(sign, value) for sign, values in wanted.items() for value in texts(values)])
    narrowing = {"owners", "modalities", "where", "max_per_owner", "include_own", "min_score"}
    scope = Scope(**body.model_dump(include=narrowing))
    (result,) = own.client.search(
        _input(own, body),
        k,
        item=body.item,
        classes=body.classes,
        modality=body.modality,
        scope=scope,
        after=body.after,
        match=body.match,
        previews=body.previews,
    )
    return replace(result, notices=notices + result.notices)


def _for_hit(own: Services, body: SearchBody, hit: Like) -> tuple[SearchBody, tuple[str, ...]]:
    if any(part is not None for part in (body.text, body.file, body.item, body.classes)):
        raise HashfedError("`like` is a whole query. Leave out the others.")
    if hit.owner == own.client.name:
        return body.model_copy(update={"item": hit.id, "modality": hit.modality}), ()
    details = own.models.details()
    if details and body.match != "class":
        shown = own.link.preview(pb.PreviewRequest(owner=hit.owner, modality=hit.modality, id=hit.id))
        if "image" in details.record.embeds and small_png(shown.image):
            file = Upload(name="preview.png", content=base64.b64encode(shown.image))
            return body.model_copy(update={"file": file, "modality": None}), ()
        if "text" in details.record.embeds and shown.text.strip():
            return body.model_copy(update={"text": shown.text[:PREVIEW_CHARACTERS], "modality": None}), ()
    if not hit.classes:
        raise HashfedError(f"{hit.owner} shows nothing of that item to search by. Choose another hit.")
    notice = f"Only that item's classes could be compared: {', '.join(hit.classes)}."
    return body.model_copy(update={"classes": hit.classes, "match": None, "modality": None}), (notice,)


def _input(own: Services, body: SearchBody) -> QueryInput | None:
    if body.text is None and body.file is None:
        return None
    reader, given = InputReader(own.folder, own.models), QueryInput()
    with extracting:
        if body.text is not None:
            chosen = None if body.file else body.modality
            given += reader.text(body.text, chosen, for_encoder=body.match != "content")
        if body.file:
            rows = read_upload(reader, own.models, body.file, body.modality)
            given += rows.take([body.file.row], body.file.name)
    return given


def modality_of_upload(models: OwnerModels, upload: Upload, chosen: str | None) -> str | None:
    """Refuses a file that this owner should not open."""
    if len(upload.content) > MAX_UPLOAD_BYTES:
        too_large = f"{upload.name} is over {MAX_UPLOAD_BYTES // 10**6} MB."
        raise RequestError(413, "too_large", too_large, "Give a smaller file.")
    details = models.details()
    if details and media_kind(upload.name) in details.record.embeds:
        return chosen
    if not ((trained := models.trained()) or details):
        raise HashfedError(models.no_encoder())
    return modality_of_file(trained, upload.name, chosen, details.record if details else None)


def read_upload(reader: InputReader, models: OwnerModels, upload: Upload, chosen: str | None) -> QueryInput:
    chosen = modality_of_upload(models, upload, chosen)
    with tempfile.TemporaryDirectory(prefix="hashfed-") as scratch:
        path = Path(scratch, f"upload{upload.suffix}")
        path.write_bytes(upload.content)
        try:
            return reader.files([str(path)], chosen)
        except HashfedError as error:
            cause = str(error).replace(str(path), upload.name).replace("query.features", upload.name)
            raise HashfedError(f"{cause} Give the file again once it is corrected.") from error
