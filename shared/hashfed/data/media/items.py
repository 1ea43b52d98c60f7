"""Telling a source of raw media from one of numbers, and listing its files or texts."""

from pathlib import Path

from hashfed.data.assembly.parts import Part
from hashfed.data.formats.folders import media_kind, usual_kind
from hashfed.data.formats.numbers import holds_words, is_number
from hashfed.data.formats.table import as_text, listing
from hashfed.data.rows import Index, Spec
from hashfed.errors import HashfedError

Item = Path | str
"""A file, or text itself. Empty text stands for nothing."""
_SAMPLE = 200


def _sample(part: Part) -> list[str]:
    return [cell for cell in as_text(part.column(part.positions()[0])[:_SAMPLE]) if cell]


def _holds_paths(part: Part) -> bool:
    cells = _sample(part)
    # A caption may end in a file's name, but most captions do not.
    return part.path.is_dir() or 2 * sum(media_kind(cell) is not None for cell in cells) > len(cells)


def raw_kind(part: Part, spec: Spec | None) -> str | None:
    """Image, audio, text, or file for a plug-in's; None for features. `spec` is the training rows'."""
    source, positions = part.source, part.positions()
    kind: str | None = None
    if source.kind or source.extractor or (len(positions) == 1 and holds_words(part.column(positions[0]))):
        if len(positions) > 1:
            raise HashfedError(
                f"{source} has {len(positions)} columns. Name the one of texts or paths after a colon."
            )
        cells = _sample(part)
        if source.kind:
            kind = source.kind
        elif _holds_paths(part):
            kind = usual_kind(cells) or "file"
        elif cells and all(
            (part.path.parent / cell[:200]).suffix and _exists(part.path.parent / cell) for cell in cells[:3]
        ):
            kind = "file"
        elif cells and all(
            len(words := cell.replace(";", " ").replace(",", " ").split()) > 1 and all(map(is_number, words))
            for cell in cells[1:] or cells
        ):
            raise HashfedError(
                f"{source} has several numbers in each cell. Set its `separator`, or `kind: text`."
            )
        else:
            kind = "text"
    if spec and spec["kind"] != (kind or "features"):
        raise HashfedError(
            f"{source} holds {kind or 'features'}, but the training rows were {spec['kind']}. Give the same kind."
        )
    return kind


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def raw_items(part: Part, kind: str, rows: Index) -> list[Item]:
    everything = part.texts()
    cells = [everything[row] for row in rows]
    if kind == "text" and not _holds_paths(part):
        return list(cells)
    folder = part.path if part.path.is_dir() else part.path.parent
    # Tables made on Windows have backslashes in their paths.
    items: list[Item] = [folder / cell.replace("\\", "/") if cell else "" for cell in cells]
    if not any(isinstance(item, Path) and _exists(item) for item in items):
        raise HashfedError(
            f"none of the files in {part.source} exists ({listing(cells, 2)}). Write their paths from {folder}."
        )
    return items
