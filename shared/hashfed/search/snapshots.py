"""A catalog in one file, whose arrays are mapped into memory and not read.

The file has the arrays, then a header in the usual stored format, then the header's length and a
checksum of all that came before.
"""

import mmap
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from struct import Struct
from struct import error as StructError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.errors import HashfedError
from hashfed.search.catalog import Catalog
from hashfed.search.details import DetailBlocks
from hashfed.search.fields import Fields
from hashfed.search.ragged import Ragged
from hashfed.search.segment import ItemKeys, ItemSource, Segment, SegmentGroup
from hashfed.search.tree import Axes, Tree
from hashfed.search.view import CatalogView
from hashfed.space.codespace import CodeSpace
from hashfed.storage import Arrays, Format, write_atomically

_FORMAT = Format("snapshot", 1)
_ENDING = Struct("<QI")
_ALIGNMENT = 64


def save(catalog: Catalog, path: Path, header: Mapping[str, Any]) -> None:
    """Write the items that are there now, and no trace of removed ones. `header` is any JSON.

    Changes may go on meanwhile, and the file has at least those that came before this call.
    """
    quantizers, view = dict(catalog.quantizers), catalog.view()
    described: dict[str, Any] = {
        "given": header,
        "space": catalog.space.fingerprint,
        "sources": [s if s.modality in view.counts.get(s.owner, ()) else ("", "") for s in view.sources],
        "owners": {owner: list(own) for owner, own in quantizers.items()},
        "segments": [],
    }
    small = {
        f"{owner}/{modality}": np.frombuffer(quantizer.to_bytes(), np.uint8)
        for owner, own in quantizers.items()
        for modality, quantizer in own.items()
    }

    def chunks() -> Iterator[bytes | memoryview]:
        offset = checksum = 0
        for segment in view.segments:
            if segment.alive is not None:
                segment = Segment.of(segment.tree.axes, [segment.loose()], segment.alive)[0]
            layout = {}
            for name, array in _arrays(segment).items():
                layout[name] = array.dtype.str, array.shape, offset
                for chunk in (array.reshape(-1).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)):
                    offset, checksum = offset + len(chunk), zlib.crc32(chunk, checksum)
                    yield chunk
            pairs = segment.fields.pairs if segment.fields else None
            described["segments"].append({"group": segment.group, "pairs": pairs, "arrays": layout})
        yield (packed := _FORMAT.pack(described, small))
        yield _ENDING.pack(len(packed), zlib.crc32(packed, checksum))

    write_atomically(path, chunks(), private=True)


def load(path: Path, space: CodeSpace) -> tuple[Catalog, dict[str, Any]]:
    """The catalog and the header that were saved. `space` is that catalog's, or a later revision."""
    try:
        with path.open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        content = mapped[: -_ENDING.size]
        length, checksum = _ENDING.unpack(mapped[-_ENDING.size :])
        # The kernel trusts these arrays, so all of them are checked. That also brings them into memory.
        if not 0 < length <= len(content) or zlib.crc32(content) != checksum:
            raise ValueError("its checksum is wrong")
    except (OSError, StructError, ValueError) as error:
        raise HashfedError(f"The snapshot {path} is missing or damaged: {error}.") from error
    described, small = _FORMAT.unpack(bytes(content[-length:]), str(path))
    if described["space"] not in space.revisions:
        raise HashfedError(f"The snapshot {path} belongs to another code space.")
    quantizers = {
        owner: {name: Quantizer.from_bytes(small[f"{owner}/{name}"].tobytes()) for name in modalities}
        for owner, modalities in described["owners"].items()
    }
    segments = []
    for entry in described["segments"]:
        arrays = {
            name: np.ndarray(shape, dtype, content, offset)
            for name, (dtype, shape, offset) in entry["arrays"].items()
        }
        segments.append(_segment(SegmentGroup(*entry["group"]), entry["pairs"], arrays))
    view = CatalogView(segments, [ItemSource(*source) for source in described["sources"]])
    return Catalog(space, {owner: {} for owner in view.counts} | quantizers, view), described["given"]


def _arrays(segment: Segment) -> dict[str, NDArray[Any]]:
    keys, tree = segment.keys, segment.tree
    arrays: Arrays = {"sources": keys.sources, "id_starts": keys.ids.starts, "ids": keys.ids.values}
    arrays |= {"ties": keys.ties, "by_tie": segment.by_tie, "counts": segment.counts}
    arrays |= {"axes": tree.axes.signs, "leaves": tree.leaves, "boxes": tree.boxes, "starts": tree.starts}
    if segment.fields:
        arrays["pair_starts"], arrays["pairs"] = segment.fields.numbers
    if segment.details:
        arrays["details"] = segment.details.blocks
        arrays["quantizer"] = np.frombuffer(segment.details.quantizer.to_bytes(), np.uint8)
    return arrays


def _segment(group: SegmentGroup, pairs: list[list[str]] | None, arrays: Arrays) -> Segment:
    keys = ItemKeys(arrays["sources"], Ragged(arrays["id_starts"], arrays["ids"]), arrays["ties"])
    tree = Tree(Axes(arrays["axes"]), arrays["leaves"], arrays["boxes"], arrays["starts"])
    fields = details = None
    if pairs is not None:
        fields = Fields(
            [(name, value) for name, value in pairs], Ragged(arrays["pair_starts"], arrays["pairs"])
        )
    if "details" in arrays:
        details = DetailBlocks(Quantizer.from_bytes(arrays["quantizer"].tobytes()), arrays["details"])
    return Segment(group, keys, arrays["by_tie"], tree, fields, details, arrays["counts"])
