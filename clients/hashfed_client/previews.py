"""What an owner shows of an item, beyond its id."""

import io
from collections.abc import Collection

from hashfed.wire import broker_pb2 as pb
from hashfed_client.store.collection import Entry

PREVIEW_CHARACTERS = 300
_PREVIEW_PIXELS = 160
_MOST_LINK_CHARACTERS = 2_000


def preview_of(entry: Entry, share: Collection[str]) -> pb.PreviewResponse:
    preview = pb.PreviewResponse()
    if "title" in share and entry.title:
        preview.title = entry.title[:PREVIEW_CHARACTERS]
    if "link" in share and entry.link and len(entry.link) <= _MOST_LINK_CHARACTERS:
        preview.link = entry.link
    if "preview" in share:
        preview.text = entry.text or ""
        preview.image = _thumbnail(entry.file) if entry.file else b""
    return preview


def _thumbnail(file: str) -> bytes:
    """Empty for a file that is gone or is no picture."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as picture:
            picture.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
            small = ImageOps.exif_transpose(picture).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError):
        return b""
    # Only pixels leave: no camera, place or colour profile.
    small.info.clear()
    content = io.BytesIO()
    small.save(content, "PNG")
    return content.getvalue()
