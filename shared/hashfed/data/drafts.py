"""A first owner.yaml, from what a file or folder holds."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hashfed.config.blocks import Block, Source
from hashfed.data.assembly.alignment import align
from hashfed.data.assembly.labels import label_positions, split_labels
from hashfed.data.assembly.parts import Part
from hashfed.data.blocks import open_block
from hashfed.data.formats.files import DATA_SUFFIXES, data_suffix, locate, open_file
from hashfed.data.formats.folders import ITEM_ARRAYS, PARQUET, list_files, media_kind, usual_kind
from hashfed.data.formats.numbers import decimal_mark
from hashfed.data.formats.table import DataTable, names_a_label, names_an_id
from hashfed.data.inventory import ANY_COLUMN, Column, table_columns
from hashfed.data.media.items import raw_kind
from hashfed.errors import HashfedError
from hashfed.pretrained.versions import DEFAULT_DETAIL

Draft = dict[str, Any]
_LABEL_ARRAY = re.compile(r"(?i:(^|[^a-z])(l|y|gt|gnd|truth)([^a-z]|$)|label|target|class|categ)|^LAll$")
_HELD_OUT = re.compile(r"(^|[^a-z])(te|test|query|queries|val|valid|validation|db)([^a-z]|$)", re.IGNORECASE)
_SHARD = re.compile(r"\d|=")
_FEWEST_FEATURES, _MOST_FILES = 4, 12
_DRAFT = (
    "# A draft: check each setting, and name each modality to suit it. Paths are relative to this file.\n"
)
_ALL_ARE_ITEMS = "# Without `items`, the training rows are what others can find.\n"
_DETAIL = (
    "# Every owner should name the same `detail` model. A detail code reveals roughly what its item\n"
    "# shows or says, so `codes: hold` keeps the codes here, and only those of hits leave.\n"
)
_NO_LABELS = "# No labels were found. Add `labels: FILE:COLUMN`, which `hashfed inspect FILE` can show.\n"


@dataclass(frozen=True)
class _Array:
    source: str
    name: str
    shape: tuple[int, ...]


def draft_owner(
    path: Path, name: str | None, folder: Path, layout: Draft | None = None, detail: str | None = None
) -> str:
    """The text of an owner.yaml that will lie in `folder` and read the data at `path`.

    Pictures and texts without labels get a `detail` model, which then stands in for training.
    """
    block, settings = draft_block(path, folder, layout or {}), dict[str, Any]({"name": name} if name else {})
    kinds = {
        source.get("kind") if isinstance(source, dict) else None for source in block["features"].values()
    }
    is_media = kinds <= {"image", "text"}
    if detail or (is_media and "labels" not in block):
        settings |= {"detail": detail or DEFAULT_DETAIL, "codes": "hold"}
    if is_media and "detail" in settings:
        settings["items"], note = block | ({"index_by": "labels"} if "labels" in block else {}), ""
    else:
        settings["train"], note = block, _ALL_ARE_ITEMS + _NO_LABELS * ("labels" not in block)
    note += _DETAIL * ("detail" in settings)
    return _DRAFT + note + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def draft_block(path: Path, folder: Path, layout: Mapping[str, Any]) -> Draft:
    """A block that reads the data at `path`, with all that was guessed about it written down as settings."""
    path = locate(str(path), Path())
    files, media = _contents(path) if path.is_dir() else ([path], {})
    drafts, arrays = [], []
    for file, kind in [*((inner, kind) for kind, inner in media.items()), *((file, None) for file in files)]:
        name = _relative(file, folder)
        source = Source.model_validate({"file": str(file), "kind": kind, **layout})
        if isinstance(content := open_file(file, source, ANY_COLUMN), DataTable):
            if content.lists_files:
                drafts.append(_folder_draft(content, name))
            else:
                drafts.append(_table_draft(content, name, bool(media), len(files) == 1))
            continue
        entries = ((key, entry.shape) for key, entry in content.items() if math.prod(entry.shape) > 1)
        arrays += [_Array(f"{name}:{key}".rstrip(":"), key or file.stem, shape) for key, shape in entries]
    drafts.insert(len(media), _array_draft(arrays))

    def first(*keys: str) -> Any:
        return next((draft[key] for key in keys for draft in drafts if draft.get(key)), None)

    features: Draft = {}
    for draft in drafts:
        features = features | draft["features"] | features
    block = {
        # Files that a table lists elsewhere are sought only if nothing else describes the items.
        "features": features or first("listed files"),
        # What a table says outranks the names of folders, and an array whose name tells nothing.
        "labels": first("labels", "likely labels"),
        # A bare list gives the order of an array, which a table of labels need not share.
        "ids": None if media else first("bare ids", "ids"),
        "rows": first("rows"),
    }
    block = {key: value for key, value in block.items() if value}
    if "features" not in block:
        raise HashfedError(
            f"{path} holds nothing that looks like features. `hashfed inspect` lists what it holds."
        )
    _write_settings(block, folder, layout)
    return block


def _contents(path: Path) -> tuple[list[Path], dict[str, Path]]:
    """A folder's data files and folders of Parquet shards; and by kind, its folders of one file an item."""
    groups: dict[str, list[Path]] = {}
    for file in list_files(path):
        groups.setdefault(media_kind(file) or data_suffix(file), []).append(path / file)
    if len(texts := groups.get("text", [])) <= _MOST_FILES and (tables := list(filter(_is_table, texts))):
        groups[".csv"] = groups.get(".csv", []) + tables
        del groups["text"]
    files, media = [], {}
    most = max((len(found) for kind, found in groups.items() if kind[:1].isalpha()), default=0)
    for kind, found in groups.items():
        common = Path(os.path.commonpath([file.parent for file in found]))
        is_alike = kind in ITEM_ARRAYS and len({file.stat().st_size for file in found}) == 1
        if is_alike and 2 * len(found) >= _MOST_FILES:
            media["features"] = common
        elif kind[:1].isalpha() and 2 * len(found) > most and (found[1:] or len(groups) == 1):
            media[kind] = common
        elif kind in PARQUET and found[1:] and all(_SHARD.search(str(f.relative_to(path))) for f in found):
            files.append(common)
        elif kind in DATA_SUFFIXES:
            near = [file for file in found if file.parent == path] or found
            files += near * (len(near) <= _MOST_FILES or near is not found)
    if not (files or media):
        open_file(path, Source(file=str(path)))
    is_split = any("train" in file.name for file in files)
    return sorted(file for file in files if not (is_split and _HELD_OUT.search(file.stem))), media


def _is_table(file: Path) -> bool:
    """Whether a .txt file holds rows, as against being one document."""
    try:
        content = open_file(file, Source(file=str(file)), ANY_COLUMN)
    except HashfedError:
        return bool(_LABEL_ARRAY.search(file.stem))
    if not isinstance(content, DataTable):
        return True
    is_list = _LABEL_ARRAY.search(file.stem) or names_an_id(file.stem) or usual_kind(content.sample(0))
    return not content.lists_files and content.shape[0] > 4 and bool(content.shape[1] > 1 or is_list)


def _write_settings(block: Draft, base: Path, layout: Mapping[str, Any]) -> None:
    """Give each source what reading it shows: its layout, join, kind and labels' separator."""
    views = block["features"]
    places = {f"features.{name}": (views, name) for name in views if not isinstance(views[name], list)}
    places |= {key: (block, key) for key in ("labels", "ids") if key in block}
    for holder, at in places.values():
        holder[at] = (holder[at] if isinstance(holder[at], dict) else {"file": holder[at]}) | dict(layout)
    # Whatever stays in doubt is left for loading to report.
    with suppress(HashfedError):
        parts = open_block(Block.model_validate(block), base, {})
        for part in parts.values():
            part.source = part.source.model_copy(update={"order": "numeric"})
        with suppress(HashfedError):
            align(list(parts.values()), [], usual={})
        for key, (holder, at) in places.items():
            is_first = parts[key] is next(other for other in parts.values() if other.shares(parts[key]))
            found = {k: v for k, v in _settings(parts[key], is_first).items() if v or v is False}
            holder[at] |= found | dict(layout)
    for holder, at in places.values():
        holder[at] = holder[at] if len(holder[at]) > 1 else holder[at]["file"]


def _settings(part: Part, is_first: bool) -> Draft:
    if not (table := part.table):
        return {"transpose": part.transposed or None}
    settings = dict(table.settings) if is_first else {}
    if is_first and len(set(part.joined_by)) == 1:
        settings |= {"id": part.name(part.joined_by[0]), "join": part.join}
    elif is_first and part.lists_files and "files in" in part.matched:
        settings["order"] = "numeric"
    if part.key == "labels" and len(columns := label_positions(part)) == 1:
        cells = set(part.cells(columns[0])) - {""}
        # A separator is likely if it leaves fewer distinct words than there were cells.
        unsplit = {word for cell in cells for word in split_labels(cell, ";")}
        for mark in () if any(re.fullmatch(r"\d+,0+", cell) for cell in cells) else ("|", ",", "space"):
            words = {word for cell in cells for word in split_labels(cell, mark)}
            if words != unsplit and (mark == "|" or len(words) < len(cells)):
                settings.setdefault("label_separator", mark)
    with suppress(HashfedError):
        if part.key.startswith("features") and (kind := raw_kind(part, None)) != "file":
            settings["kind"] = kind or "features"
            if not kind and table.lines is not None:
                settings["decimal"] = decimal_mark(table, part.positions())
    return settings


def _relative(path: Path, folder: Path) -> str:
    """Relative where the two lie near each other, so that they can move together."""
    relative = Path(os.path.relpath(path.resolve(), folder.resolve()))
    return (relative if relative.parts.count("..") < 3 else path.resolve()).as_posix()


def _modality(name: str) -> str:
    stem = re.sub(r"[_-](tr|train)$", "", name, flags=re.IGNORECASE)
    return re.sub(r"[^A-Za-z0-9_-]+", "_", stem)[:63] or "features"


def _array_draft(arrays: list[_Array]) -> Draft:
    arrays = [array for array in arrays if not _HELD_OUT.search(array.name)] or arrays
    named = [array for array in arrays if _LABEL_ARRAY.search(array.name)]
    vectors = [array for array in arrays if max(array.shape) == math.prod(array.shape)]
    ids = [array for array in vectors if names_an_id(array.name)]
    labels = next((array for array in named or vectors if array not in ids), None)
    matrices = [array for array in arrays if array not in vectors and array is not labels]
    views = [array for array in matrices if labels is None or max(labels.shape) in array.shape]
    draft: Draft = {"features": {_modality(array.name): array.source for array in views}}
    if len(views) > 1 and len(cells := {re.sub(r"\.\d+$", "", array.name) for array in views}) == 1:
        # The elements of a cell are views of one modality.
        draft = {"features": {_modality(cells.pop()): [array.source for array in views]}}
    draft |= {"labels" if named else "likely labels": labels.source} if labels else {}
    return draft | ({"ids": ids[0].source} if ids else {})


def _folder_draft(table: DataTable, file: str) -> Draft:
    columns = table_columns(table)
    kind = "features" if "features" in table.names else str(media_kind(columns[0].values[0]))
    split = next((c for c in columns if c.role == "split"), None)
    few = [c for c in columns if 1 < len(c.values) <= table.shape[0] / 2 and c.role != "split"]
    labels = next((c for c in few if c.name == "folder" or "." in c.name), None)
    return {
        "features": {kind: {"file": file, "kind": kind}},
        "likely labels": labels and f"{file}:{labels.part}",
        "rows": split and f"{split.part} == train",
    }


def _table_draft(table: DataTable, file: str, has_media: bool, is_alone: bool) -> Draft:
    columns, rows, stem = table_columns(table), table.shape[0], table.path.name.partition(".")[0]

    def having(*roles: str) -> list[Column]:
        return [column for role in roles for column in columns if column.role == role]

    def source(chosen: list[Column]) -> str | Draft:
        if table.shape[1] == 1 and not table.names:
            return file
        parts = [column.part for column in chosen]
        return {"file": file, "columns": parts} if parts[1:] else f"{file}:{parts[0]}"

    numbers, files, prose = having("features"), having("files"), having("text")
    marks = [column for column in numbers if column.kind == "marks"]
    is_beside = has_media or files or prose or _LABEL_ARRAY.search(stem)
    labels = sorted(having("labels"), key=lambda c: c.kind != "text")[:1]
    numbered = [c for c in columns if c.kind == "text" and names_a_label(c.name.rstrip("0123456789_ "))]
    labels = labels or numbered
    has_label_columns = sum(c.width for c in marks) > 1
    labels = labels or (marks if is_beside and has_label_columns else [])
    categories = sorted(having("category"), key=lambda c: (c.kind != "text", max(map(len, c.values))))
    labels = labels or categories[:1]
    labels = labels or (having("names", "nothing", "features")[-1:] if _LABEL_ARRAY.search(stem) else [])
    labels = labels or (marks if is_alone and has_label_columns and marks != numbers else [])
    numbers = [c for c in numbers + having("category") if c not in labels and c.kind != "text"]
    # A column of whole vectors needs no other numbers beside it.
    vectors = [c for c in numbers if c.width > 1 and c.name]
    # An item with several captions, labels or boxes has several rows.
    ids = [c for c in files if 0 < len(c.values) < rows]
    if (ids and has_media) or (is_beside and sum(c.width for c in numbers) < _FEWEST_FEATURES):
        # Beside pictures, prose or labels, a stray number such as a year or a box's corner is no modality.
        numbers = []
    # Where a folder gives the files, the table is joined to it.
    names = {c: c.kind.split()[0] if c.values else _modality(c.name) for c in [*files, *prose]}
    paths = {c: table.path.parent / c.values[0] for c in files if c.values}
    is_there = [c for c in files if c not in paths or (not has_media and paths[c].exists())]
    features = {names[c]: source([c]) for c in reversed(is_there + prose)}
    features |= {_modality(c.name): source([c]) for c in vectors}
    features |= {_modality(stem): source(numbers)} if numbers and not vectors else {}
    distinct = [c for c in having("ids", "names", "files") if len(c.values) == rows]
    ids += [c for c in distinct if c not in is_there + labels]
    ids += [c for c in having("ids") if 2 * len(c.values) > rows or (prose and 10 * len(c.values) > rows)]
    links = files + [c for c in columns if c.kind == "links"]
    return {
        "features": features,
        "listed files": {names.get(c, "image"): source([c]) for c in links[:1]},
        "labels": labels and source(labels),
        "ids" if columns[1:] else "bare ids": ids and source(ids[:1]),
        "rows": next((f"{split.part} == train" for split in having("split")), None),
    }
