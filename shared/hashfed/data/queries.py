"""A query's features, made as those of the training rows were."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hashfed.config.blocks import Block, Source
from hashfed.data.assembly.features import plain_spec
from hashfed.data.blocks import load_block
from hashfed.data.formats.arrays import DataMatrix
from hashfed.data.formats.files import locate
from hashfed.data.formats.folders import media_kind
from hashfed.data.formats.table import fold
from hashfed.data.media.extraction import extract_one
from hashfed.data.rows import Spec
from hashfed.errors import HashfedError


def query_kind(path: str | Path) -> str:
    """What a file's name says that it holds: image, audio, text or features."""
    return media_kind(path) or "features"


def read_query(
    source: str | Path | Sequence[str | Path], base: Path, specs: Sequence[Spec | None], widths: Sequence[int]
) -> list[DataMatrix]:
    """A matrix for each view of one modality, from a raw file or from a source of one or more rows.

    Several views take one source each, or one raw file, or one source with their columns side by side.
    """
    known = [spec or plain_spec(width) for spec, width in zip(specs, widths, strict=True)]
    sources = [source] if isinstance(source, str | Path) else list(source)
    if len(sources) == 1 and all(spec["kind"] != "features" for spec in known):
        sources *= len(known)
    if len(sources) == len(known):
        return [_read_view(str(each), base, spec) for each, spec in zip(sources, known, strict=True)]
    if len(sources) > 1 or any(spec["kind"] != "features" for spec in known):
        raise HashfedError(
            f"This modality has {len(known)} views. Give one source for each, not {len(sources)}."
        )
    whole, names = plain_spec(sum(widths)), [name for spec in known for name in spec["names"]]
    if len(set(map(fold, names))) == whole["width"]:
        whole["names"] = names
    joined = _read_view(str(sources[0]), base, whole)
    return [joined[:, end - width : end] for end, width in zip(np.cumsum(widths), widths, strict=True)]


def _read_view(text: str, base: Path, spec: Spec) -> DataMatrix:
    if not text:
        raise HashfedError("The query's file has no name. Give a path.")
    source = Source.model_validate(text)
    path = locate(source.file, base)
    if path.is_file() and not source.part and spec["kind"] in (media_kind(path), "file"):
        return extract_one(path, spec)
    block = Block(features={"file": (source,)})
    try:
        return load_block(block, base, None, origin="query", extractors={"file": [spec]}).features["file"][0]
    except HashfedError as error:
        raise HashfedError(str(error).removeprefix("query.features.file: ")) from error


def text_query(text: str, specs: Sequence[Spec | None]) -> list[DataMatrix]:
    """A row for each view of a modality that was trained on raw text."""
    if not all(spec and spec["kind"] == "text" for spec in specs):
        raise HashfedError(
            "This modality was not trained on raw text alone, so words cannot be its query. Search with a "
            "file, a row or a class."
        )
    return [extract_one(text.strip(), spec) for spec in specs if spec]
