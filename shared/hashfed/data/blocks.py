"""Loading a block of a YAML file, such as `train` or `items`."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hashfed.config.blocks import Block
from hashfed.data.assembly.alignment import align, merge_repeats
from hashfed.data.assembly.features import ColumnRoles, read_features
from hashfed.data.assembly.labels import label_positions, read_labels, written_labels
from hashfed.data.assembly.parts import Part, located, open_parts
from hashfed.data.assembly.selection import RowFilter, condition_column, select
from hashfed.data.formats.files import is_array_file, locate
from hashfed.data.formats.folders import list_files, media_kind
from hashfed.data.formats.numbers import is_number, is_word, plain
from hashfed.data.formats.table import fold, listing
from hashfed.data.media.extraction import extract_view, spec_for
from hashfed.data.media.items import find_files, holds_paths, raw_items, raw_kind
from hashfed.data.rows import Extractors, LoadedBlock, RowNumbers, Spec
from hashfed.digests import file_digests
from hashfed.errors import HashfedError
from hashfed.space.labels import ClassList

_SAMPLES = 5


def load_block(
    block: Block,
    base: Path,
    classes: ClassList | None,
    *,
    origin: str,
    extractors: Extractors | None = None,
    cache: Path | None = None,
    extract: bool = True,
) -> LoadedBlock:
    """Read a block whose paths are relative to `base`. Without `classes`, its labels are not interpreted.

    `extractors` are those of the training rows, so that these get the same treatment. `cache` is the folder
    for features extracted from raw media. Without `extract`, a modality of raw media is only listed in `raw`.
    """
    with located(origin, "."):
        specs = _specs(block, extractors, extract)
        selection = RowFilter.of(block)
        parts = open_block(block, base, specs)
        notes = [note for part in parts.values() if part.table for note in part.table.notes]
        known = {key: spec for key, spec in specs.items() if spec and spec["kind"] == "features"}
        for key, trained in known.items():
            parts[key].widths = frozenset({trained["width"], trained["offered"]})
        if classes is not None and "labels" in parts:
            parts["labels"].widths = frozenset({1, len(classes)})
        usual = {key: spec["transposed"] for key, spec in known.items()}
        count = align(list(parts.values()), notes, usual=usual)
        ids = _ids(parts, count)
        with located("rows"):
            rows = select(block, list(parts.values()), ids, base)
        rows = _distinct(parts, ids, rows, notes)
        labels = None
        if classes is not None and "labels" in parts:
            with located("labels"):
                labels = read_labels(parts["labels"], rows, classes, block.first_class, notes)

        def texts(key: str, joint: str = "") -> list[str]:
            if key == "pairs" and block.pairs_by_row:
                return list(map(str, rows.tolist()))
            with located(key):
                return parts[key].texts(rows, joint=joint)

        with located("previews"):
            previews = raw_items(parts["previews"], "image", rows, cache, []) if block.previews else []
        shown = rows[np.unique(np.linspace(0, len(rows) - 1, _SAMPLES, dtype=int))].tolist()

        loaded = LoadedBlock(
            ids=ids if block.rows is None and len(rows) == count else [ids[row] for row in rows.tolist()],
            features={},
            labels=labels,
            fields={name: _whole(texts(f"fields.{name}")) for name in block.fields},
            titles=texts("titles", " ") if block.titles else None,
            links=texts("links") if block.links else None,
            previews=[item if isinstance(item, Path) else None for item in previews] or None,
            pairs=_whole(texts("pairs")) if block.pairs else None,
            numbers=rows,
            numbered=not (block.ids or next(iter(parts.values())).lists_files),
            notes=notes,
            matches={str(part): part.matched for part in parts.values()},
            samples={ids[row]: written_labels(parts.get("labels"), row) for row in shown},
        )
        for key, modality, _ in block.views():
            with located(key):
                part, spec = parts[key], specs[key]
                if kind := raw_kind(part, spec):
                    items = raw_items(part, kind, rows, cache, notes)
                    if len(block.features) == 1 and "labels" in parts and part.shares(parts["labels"]):
                        _check_one_item(part, parts["labels"], rows)
                    if loaded.raw.setdefault(modality, items) is items:
                        loaded.kinds[modality] = kind
                    if not extract:
                        continue
                    matrix, spec = extract_view(items, spec_for(part, kind, base, spec), cache, notes)
                else:
                    matrix, spec = read_features(part, rows, _context(part, parts, selection), spec, notes)
            loaded.features.setdefault(modality, []).append(matrix)
            loaded.extractors.setdefault(modality, []).append(spec)
        for modality in () if extract else loaded.raw:
            loaded.features.pop(modality, None)
            loaded.extractors.pop(modality, None)
        for modality in block.vectors:
            with located(key := f"vectors.{modality}"):
                roles = _context(parts[key], parts, selection)
                loaded.vectors[modality] = read_features(parts[key], rows, roles, None, notes)[0]
        for modality in (*block.features, *block.vectors):
            loaded.kinds.setdefault(modality, "features")
        return _usable(loaded)


def _specs(block: Block, extractors: Extractors | None, extract: bool) -> dict[str, Spec | None]:
    specs: list[Spec | None] = []
    for modality, views in block.features.items():
        if extract and extractors and modality not in extractors:
            raise HashfedError(
                f"features: the training rows have no {modality!r}. Use {listing(extractors)}."
            )
        trained = (extractors or {}).get(modality, [None] * len(views))
        if len(trained) != len(views):
            raise HashfedError(
                f"features.{modality} lists {len(views)} views, but the training rows have {len(trained)}. "
                "List the same views in the same order."
            )
        specs += trained
    return {key: spec for (key, _, _), spec in zip(block.views(), specs, strict=True)}


def open_block(block: Block, base: Path, specs: Mapping[str, Spec | None]) -> dict[str, Part]:
    """The block's sources by key path, not yet aligned."""
    sources = dict(block.sources())
    for key, spec in specs.items():
        # A lone text file is one document, unless the training texts were the lines of such a file.
        if spec and spec["kind"] == "text" and sources[key].is_bare and media_kind(sources[key].file):
            setting = {"separator": "none"} if spec["lines"] else {"kind": "text"}
            sources[key] = sources[key].model_copy(update=setting)
        elif spec and spec["kind"] in ("image", "audio", "video", "text") and not sources[key].kind:
            # A folder is searched for the kind that was trained on, whatever else it holds.
            kind = spec["kind"] if (base / sources[key].file).is_dir() and sources[key].is_bare else None
            sources[key] = sources[key].model_copy(update={"kind": kind})
    if not (selection := RowFilter.of(block)) or not selection.operator:
        return open_parts(sources, base, frozenset())
    if selection.source:
        sources["rows"] = selection.source
    return open_parts(sources, base, frozenset([selection.subject]))


def _ids(parts: Mapping[str, Part], count: int) -> list[str]:
    if "ids" in parts:
        with located("ids"):
            ids = parts["ids"].texts()
        for row, name in parts["ids"].absent.items():
            ids[row] = name
        return ids
    first = next(iter(parts.values()))
    # A file's number would change whenever another is added to the folder.
    return first.texts(at=0) if first.lists_files else list(map(str, range(count)))


def _distinct(
    parts: Mapping[str, Part], ids: Sequence[str], rows: RowNumbers, notes: list[str]
) -> RowNumbers:
    """One row for each id."""
    chosen = ids if np.array_equal(rows, np.arange(len(ids))) else [ids[row] for row in rows.tolist()]
    if not all(chosen):
        row = next(row for row in rows if not ids[row])
        raise HashfedError(f"ids: row {row} (from 0) has no id. Fill it in, or leave it out with `rows`.")
    # Sorting hashes is several times faster than filling a set.
    if np.diff(np.sort(np.fromiter(map(hash, chosen), np.int64))).all() or len(set(chosen)) == len(rows):
        return rows
    if len(np.unique(rows)) < len(rows):
        raise HashfedError("rows: a row is listed more than once. Each item needs its own.")
    return merge_repeats(list(parts.values()), ids, rows, notes)


def _check_one_item(view: Part, labels: Part, rows: RowNumbers) -> None:
    """Rows that differ in both their only content and their label share an id by mistake."""
    cells = view.cells(view.positions()[0]) if view.further else []
    words = labels.cells(label_positions(labels)[0]) if view.further else []
    for place, other in view.further_rows(rows).T.tolist():
        if cells[first := view.index[rows[place]]] != cells[other] and words[first] != words[other]:
            raise view.disagreement(rows[place])


def _whole(cells: list[str]) -> list[str]:
    """One empty cell makes pandas save a column of years as 1850.0. A column with 1.5 keeps its 1.0."""
    plainly = {
        cell: plain(cell) for cell in set(cells) if is_number(cell) and not re.search(r"[.,]000$", cell)
    }
    is_whole = all(cell.removeprefix("-").isdecimal() for cell in plainly.values())
    return [plainly.get(cell, cell) for cell in cells] if is_whole and plainly else cells


def _context(view: Part, parts: Mapping[str, Part], selection: RowFilter | None) -> ColumnRoles:
    roles = {}
    labels = parts.get("labels")
    columns = label_positions(labels) if labels else []
    if selection and (tested := condition_column(selection, list(parts.values()))) and view.shares(tested[0]):
        roles[tested[1]] = "rows"
    for part in sorted(parts.values(), key=lambda part: part.key in ("ids", "labels")):
        if view.shares(part) and (not part.key.startswith(("features", "vectors")) or raw_kind(part, None)):
            roles |= dict.fromkeys(columns if part is labels else part.positions(), part.key)
    if labels is None:
        return ColumnRoles(roles)
    names = [labels.names[at] for at in columns] if labels.names else []
    column = (labels, columns[0]) if len(columns) == 1 else None
    return ColumnRoles(roles, frozenset(fold(name) for name in names if is_word(name)), column)


def _usable(rows: LoadedBlock) -> LoadedBlock:
    """Without the rows whose raw media could not be read. A row with no features at all is a mistake."""
    usable = np.any([rows.present(modality) for modality in rows.kinds], axis=0)
    if not usable.all():
        empty = [rows.ids[row] for row in np.flatnonzero(~usable)]
        if not rows.raw:
            raise HashfedError(
                f"features: these rows hold only NaN or empty cells: {listing(empty)}. Fill them in, or "
                "leave them out with `rows`."
            )
        if not usable.any():
            raise HashfedError(f"features: no item could be read. {' '.join(rows.notes[-3:])}")
        rows.notes.append(f"Left out {len(empty):,} rows with nothing to read: {listing(empty)}.")
        rows = rows.take(np.flatnonzero(usable))
    if rows.labels is not None and (unlabelled := int((~rows.labels.any(axis=1)).sum())):
        rows.notes.append(f"{unlabelled:,} of {len(rows):,} rows have no label.")
    rows.notes[:] = dict.fromkeys(rows.notes)
    return rows


def block_digest(block: Block, base: Path, cache: Path | None = None) -> str:
    """A hash of the block's settings and of every file that it reads. `cache` spares reading them again."""
    digest = hashlib.sha256(json.dumps(block.model_dump(mode="json", exclude_defaults=True)).encode())
    sources = [source for _, source in block.sources()]
    if (selection := RowFilter.of(block)) and selection.source:
        sources.append(selection.source)
    files = []
    for path in dict.fromkeys(locate(source.file, base) for source in sources):
        inside = list_files(path) if path.is_dir() else []
        digest.update(json.dumps([file.as_posix() for file in inside]).encode())
        files += [path / file for file in inside] or [path]
    if any(not is_array_file(view.file) for _, _, view in block.views()):
        parts = open_block(block, base, {})
        for part in (parts[key] for key, _, _ in block.views()):
            if part.table and not part.lists_files and (kind := raw_kind(part, None)) and holds_paths(part):
                files += filter(None, find_files(part, part.cells(part.positions()[0]), kind))
    digest.update(b"".join(one or b"unreadable" for one in file_digests(files, cache)))
    return digest.hexdigest()
