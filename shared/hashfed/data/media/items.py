"""Telling a source of raw media from one of numbers, and finding its files or texts."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hashfed.data.assembly.parts import Part
from hashfed.data.assembly.spellings import respelt
from hashfed.data.formats.folders import list_files, media_kind, usual_kind
from hashfed.data.formats.table import as_text, fold, listing
from hashfed.data.rows import RowNumbers, Spec
from hashfed.errors import HashfedError
from hashfed.storage import user_cache, write_atomically

RawItem = Path | str
"""A file, or text itself. Empty text stands for nothing."""
_URL = r"(?:\w+://|www\.|data:\w+/)\S+"
# A URL, a name that ends in a suffix, or one word with a digit or a slash, such as IMG_0001.
_NO_PROSE = re.compile(rf"{_URL}|.*[^\s.]\.([a-z]\w{{1,4}}|[A-Z][A-Z\d]{{2,3}})|(?=.*[\d/\\])[!-~]+")
_FILE_HEADING = re.compile(
    r"(.*[\W_])?(file[\W_]?(name|path)?|path)|(image|img|photo|picture|audio|video)([\W_]?(id|name))?"
)
_SOUND = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3|\xff[\xf2\xf3\xfb]", re.DOTALL)
# Unlike Path.is_file, this takes a caption that is too long to be a file's name.
_is_file = os.path.isfile


def holds_paths(part: Part) -> bool:
    """Whether the cells name files, as against being texts or the files' own bytes."""
    if part.table and part.table.holds_files(part.positions()[0]):
        return False
    cells, kind = part.sample(part.positions()[0]), part.source.kind
    files = [cell for cell in cells if media_kind(cell) or _is_file(part.folder / cell)]
    names = files if kind == "text" else [c for c in cells if c in files or _NO_PROSE.fullmatch(c)]
    is_said = kind not in (None, "text") or part.source.folder or (not kind and _is_headed_as_files(part))
    return bool(is_said) or 2 * len(names) > len(cells)


def _is_headed_as_files(part: Part) -> bool:
    at = part.positions()[0]
    is_short = all(cell.count(" ") < 4 for cell in part.sample(at))
    is_names = (is_short and part.holds_words(at)) or all(map(str.isdecimal, part.sample(at)))
    return is_names and bool(_FILE_HEADING.fullmatch(fold(part.name(at))))


def raw_kind(part: Part, trained: Spec | None) -> str | None:
    """Image, audio, video, text, or file for what only a plug-in reads; None for features."""
    source, (at, *others) = part.source, part.positions()
    kind: str | None = source.kind
    if (kind not in (None, "features") or source.extractor) and others:
        raise HashfedError(
            f"{source} has {len(others) + 1} columns. Name the one of texts or paths after a colon."
        )
    if not (kind or others) and part.table and part.table.holds_files(at):
        contents = (content for content, _ in _contents(part, range(part.content.shape[0])))
        first = next(filter(None, contents), b"")
        kind = usual_kind(part.sample(at)) or ("audio" if _SOUND.match(first) else "image")
    elif not (kind or others) and (
        source.extractor or part.holds_words(at) or source.folder or _is_headed_as_files(part)
    ):
        cells = part.sample(at)
        kind = usual_kind(cells) if holds_paths(part) else "text"
        kind = kind or usual_kind(filter(None, find_files(part, cells, None))) or "file"
        digits, letters = (sum(map(test, "".join(cells))) for test in (str.isdecimal, str.isalpha))
        if kind == "text" and not holds_paths(part) and (digits >= letters or not part.holds_words(at)):
            raise HashfedError(
                f"{source} holds numbers rather than prose ({listing(cells, 1)}). Leave only the numbers "
                "in its cells and give it no `extractor`, or set `kind: text`."
            )
    if trained and trained["kind"] != (kind or "features"):
        raise HashfedError(
            f"{source} holds {kind or 'features'}, but the training rows were {trained['kind']}. Give the "
            "same kind."
        )
    return None if kind == "features" else kind


def find_files(part: Part, cells: Sequence[str], kind: str | None) -> list[Path | None]:
    """Each cell's file. One that is not where the cell says is sought by its name, at any depth."""
    # Tables made on Windows have backslashes in their paths.
    paths = {cell: part.folder / cell.replace("\\", "/") for cell in dict.fromkeys(cells) if cell}
    if lost := {cell for cell, path in paths.items() if not _is_file(path)}:
        files = [file.as_posix() for file in list_files(part.folder) if file.name != part.path.name]
        files = [file for file in files if kind in (None, "file", media_kind(file))]
        for cell, (name, *others) in respelt(paths, dict.fromkeys(files)).items():
            # Where most paths are right, a namesake in another folder is another file.
            is_moved = 2 * len(lost) > len(paths) or (part.folder / name).parent == paths[cell].parent
            if cell in lost and is_moved:
                if others:
                    raise HashfedError(
                        f"{part.source} has {cell!r}, which could be {listing([name, *others], 3)}. Write "
                        "whole paths, or set this source's `folder` to the one that holds its files."
                    )
                paths[cell] = part.folder / name
    if paths and not any(map(_is_file, paths.values())):
        is_url = re.match(_URL, next(iter(paths)))
        raise HashfedError(
            f"none of the files in {part.source} ({listing(paths, 2)}) is in or below {part.folder}. "
            + "hashfed downloads nothing, so save them under those names first. " * bool(is_url)
            + "Set this source's `folder` to where they are, or `kind: text` if the cells are the text."
        )
    return [paths.get(cell) for cell in cells]


def _contents(part: Part, rows: Iterable[int]) -> Iterator[tuple[bytes, str]]:
    """The bytes and the name of each row's file, either of which may be empty."""
    column = part.content.columns[part.positions()[0]]
    for cell in (column[row].as_py() if row >= 0 else None for row in rows):
        yield (cell["bytes"] or b"", as_text(cell)) if isinstance(cell, dict) else (cell or b"", "")


def raw_items(part: Part, kind: str, rows: RowNumbers, cache: Path | None, notes: list[str]) -> list[RawItem]:
    """The text or the file of each row. Files that lie inside a table are written out to the cache."""
    if part.table and part.table.holds_files(part.positions()[0]):
        (folder := (cache or user_cache()) / "files").mkdir(0o700, parents=True, exist_ok=True)
        items: list[RawItem] = []
        for content, name in _contents(part, part.index[rows].tolist()):
            path = folder / (hashlib.sha256(content).hexdigest() + Path(name).suffix * bool(media_kind(name)))
            if content and not path.exists():
                write_atomically(path, content)
            items.append(path if content else part.folder / name if name else "")
        return items
    if kind == "text" and not holds_paths(part):
        return list(part.texts(rows, joint="\n"))
    paths = find_files(part, part.texts(rows), kind)
    if len(rows) == len(part.index) and not part.lists_files:
        named = set(filter(None, paths))
        folders = filter(Path.is_dir, {path.parent for path in named})
        beside = {file for folder in folders for file in folder.iterdir()} - named - {part.path}
        if others := Counter(file.suffix.lower() for file in beside if media_kind(file)):
            counted = listing(f"{count:,} ({suffix})" for suffix, count in sorted(others.items()))
            notes.append(f"{part}: files beside its own that it does not list are left out: {counted}.")
    return [path or "" for path in paths]
