"""What an owner shows of an item, beyond its id."""

import io
from collections.abc import Collection
from pathlib import Path

from hashfed.data.formats.folders import media_kind
from hashfed.data.media.decoding import open_image, read_text
from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.wire import broker_pb2 as pb

PREVIEW_CHARACTERS = 300
PREVIEW_PIXELS = 160
_MOST_LINK_CHARACTERS = 2_000
_MOST_PIXELS = 512


def preview_of(item: Item, share: Collection[str], with_image: bool = True) -> pb.PreviewResponse:
    preview = pb.PreviewResponse()
    if "title" in share and item.title:
        preview.title = item.title[:PREVIEW_CHARACTERS]
    if "link" in share and item.link and len(item.link) <= _MOST_LINK_CHARACTERS:
        preview.link = item.link
    if "preview" in share:
        preview.text = item.text or (_excerpt(item.file) if item.file else "")
        preview.image = thumbnail(item.file) if item.file and with_image else b""
    return preview


def _excerpt(file: str) -> str:
    """Empty for a file that is gone or is no text."""
    try:
        text = read_text(Path(file)) if media_kind(file) == "text" else ""
    except (HashfedError, OSError):
        return ""
    return " ".join(text[: 4 * PREVIEW_CHARACTERS].split())[:PREVIEW_CHARACTERS]


def thumbnail(file: str, pixels: int = PREVIEW_PIXELS) -> bytes:
    """Empty for a file that is gone or is no picture."""
    from PIL import Image, ImageOps

    try:
        with open_image(file) as picture:
            picture.thumbnail((pixels, pixels))
            small = ImageOps.exif_transpose(picture).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError):
        return b""
    # Only pixels leave: no camera, place or colour profile.
    small.info.clear()
    content = io.BytesIO()
    small.save(content, "PNG")
    return content.getvalue()


def small_png(content: bytes) -> bool:
    """Whether another owner's picture is fit to be shown. Only its header is read."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as picture:
            return max(picture.size) <= _MOST_PIXELS
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
