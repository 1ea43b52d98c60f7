"""Lining up a block's sources, so that each has one row for each item."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hashfed.data.assembly.ids import id_columns
from hashfed.data.assembly.joins import Join, check_no_ids, find_join
from hashfed.data.assembly.parts import Part
from hashfed.data.formats.files import dimensions
from hashfed.data.formats.folders import numeric_order
from hashfed.data.formats.table import ROW_NUMBERS, DataTable, fold, listing
from hashfed.data.rows import RowNumbers
from hashfed.errors import HashfedError


def align(parts: Sequence[Part], notes: list[str], *, usual: dict[str, bool]) -> int:
    """Set every part's index, and return the number of rows.

    `usual` says, by key path, whether the training rows were stored one a column.
    """
    # The sources that name one table have the same rows, so the first of them stands for all.
    leader_of = {
        part: next(p for p in parts if p.table is part.table) if part.table else part for part in parts
    }
    leaders = list(dict.fromkeys(leader_of.values()))
    joins = _joins(leaders, parts)
    positional = [part for part in leaders if part not in joins]
    count = _agreed_count(positional)
    for part in leaders:
        if not part.table:
            items = len(joins[part].theirs.values) if part in joins else count
            _orient(part, items, parts, usual.get(part.key))
            part.index = np.arange(count)
            if part.transposed and part.source.transpose is None and min(part.content.shape) > 1:
                notes.append(f"{part} has one item a column.")
        elif part not in joins:
            part.index = _table_index(part.table, count)
            if (empty := count - part.table.shape[0]) and not part.source.empty_rows:
                notes.append(f"{part}: {empty:,} empty rows stand for items, going by the other sources.")
    _check_empty_rows(positional, count)
    for part in positional[1:]:
        part.matched = f"By position, in the order of {positional[0].source.file}"
        head = part.cells(0, 50) if part.names and ROW_NUMBERS.fullmatch(fold(part.names[0])) else []
        if all(map(str.isdecimal, head)) and head != sorted(head, key=int):
            notes.append(
                f"{part} was sorted or shuffled: its row numbers are {listing(head, 3)}. Check the order."
            )
    for join in joins.values():
        join.apply(any(part.key == "ids" for part in parts), notes)
    for part in positional if positional[1:] else ():
        if part.lists_files:
            _check_order(part, positional, list(joins.values()), notes)
    for part, leader in leader_of.items():
        if leader is not part:
            part.index, part.further, part.absent = leader.index, leader.further, leader.absent
            part.joined_by, part.matched = leader.joined_by, f"From the same rows as {leader.key}"
    return count


def _joins(leaders: Sequence[Part], parts: Sequence[Part]) -> dict[Part, Join]:
    """The joins, each after the one that places its first source. The other parts go by position."""
    columns = {part: id_columns(part, parts) for part in leaders if not part.table}
    if sum(bool(part.table or columns[part]) for part in leaders) < 2:
        return {}
    columns |= {part: id_columns(part, parts) for part in leaders if part.table}
    placed, waiting, joins = [leaders[0]], list(leaders[1:]), {}
    for lead in placed:
        for part in [p for p in waiting if p.table or p.entries is not lead.entries]:
            if join := find_join(columns[lead], columns[part]):
                joins[part] = join
                waiting.remove(part)
                placed.append(part)
        if waiting and lead is placed[-1]:
            part = waiting.pop(0)
            others = [p for p in placed if p.table or p.entries is not part.entries]
            check_no_ids([column for other in others for column in columns[other]], columns[part])
            placed.append(part)
    return joins


def _check_order(folder: Part, positional: Sequence[Part], joins: Sequence[Join], notes: list[str]) -> None:
    """A folder has no order of its own, so it goes by position only if all likely orders agree."""
    files, other = folder.cells(0), next(part for part in positional if part is not folder)
    numeric = sorted(files, key=numeric_order)
    orders = {join.theirs: join.theirs.part.index for join in joins if join.ours.part is folder}
    tables = [ids for ids, index in orders.items() if (np.diff(index[index >= 0]) < 0).any()]
    if not folder.source.order and (numeric != files or tables):
        at = next((at for at, file in enumerate(files) if file != numeric[at]), 0)
        by_table = f" To follow that table, name it as the source: {tables[0]}." if tables else ""
        raise HashfedError(
            f"{other} has no ids, so it needs the files of {folder} in its own order. Give the folder "
            f"`order: numeric` ({listing(numeric[max(0, at - 1) : at + 2])}) or `order: alphabetical` "
            f"({listing(files[max(0, at - 1) : at + 2])}), or add a column of file names.{by_table}"
        )
    folder.matched = f"By position, with the files in {folder.source.order or 'alphabetical'} order"
    notes.append(f"{other} is matched by position to the files {listing(files, 3)}. Check that order.")


def merge_repeats(
    parts: Sequence[Part], ids: Sequence[str], rows: RowNumbers, notes: list[str]
) -> RowNumbers:
    """The first of `rows` for each id. The others become further rows of that item."""
    first: dict[str, int] = {}
    later = [(top, row) for row in rows.tolist() if (top := first.setdefault(ids[row], row)) != row]
    for part in parts:
        part.further = {row: list(more) for row, more in part.further.items()}
        for top, row in later:
            if part.index[row] not in (-1, part.index[top]):
                part.further.setdefault(top, []).extend([int(part.index[row]), *part.further.get(row, ())])
    notes.append(f"{len(later):,} rows repeat an id, such as {ids[later[0][0]]!r}, and are part of its item.")
    return np.array(list(first.values()))


def _counts(part: Part) -> list[int]:
    """The numbers of items that a part may hold, the plainest reading first."""
    rows, columns = part.content.shape
    if table := part.table:
        if part.source.transpose:
            raise HashfedError(
                f"{part}: a table needs one item a row. Transpose the file, or save it as .npy."
            )
        if table.slots is None or part.source.empty_rows == "skip":
            return [rows]
        with_empty = list(range(table.records, table.slots[-1], -1))
        return with_empty if part.source.empty_rows == "keep" else [rows, *with_empty]
    if part.source.transpose is not None:
        return [columns if part.source.transpose else rows]
    expected = [count for count, width in ((rows, columns), (columns, rows)) if width in part.widths]
    return expected if expected and not (part.asked or part.source.exclude) else [rows, columns]


def _agreed_count(parts: Sequence[Part]) -> int:
    counts = _counts(parts[0])
    for part in parts[1:]:
        if not (shared := [count for count in counts if count in set(_counts(part))]):
            raise _mismatch(parts[0], counts[0], part)
        counts = shared
    return counts[0]


def _mismatch(first: Part, count: int, other: Part) -> HashfedError:
    theirs = max(other.content.shape) if not other.table and 1 in other.content.shape else _counts(other)[0]
    message = f"{other} has {theirs:,} rows but {first} has {count:,}."
    for part, needed in ((first, theirs), (other, count)):
        width = part.content.shape[1]
        for name, entry in part.entries.items():
            if entry.shape in ((needed, width), (needed,)):
                file, size = part.source.file, dimensions(entry.shape)
                return HashfedError(
                    f"{message} {file} also holds {name} ({size}). Did you mean {file}:{name}?"
                )
    for part, extra in ((other, theirs - count), (first, count - theirs)):
        if part.table and part.table.lines is not None and extra == (-1 if part.table.names else 1):
            setting = "an item, set `header: false`" if part.table.names else "a header, set `header: true`"
            message += f" If the first line of {part.source.file} is {setting}."
    return HashfedError(f"{message} They must describe the same items, in one order or with a column of ids.")


def _table_index(table: DataTable, count: int) -> RowNumbers:
    """Empty rows are left out, unless the count shows that they stand for items."""
    rows = np.arange(table.shape[0])
    if table.slots is None or count == len(rows):
        return rows
    index = np.full(count, -1)
    index[table.slots] = rows
    return index


def _check_empty_rows(parts: Sequence[Part], count: int) -> None:
    """Tables with equally many empty rows in different places line up whether those are kept or not."""
    tables = [part for part in parts if part.table]
    slots = {part.table.slots.tobytes() for part in tables if part.table and part.table.slots is not None}
    counts = set.intersection(*(set(_counts(part)) for part in parts))
    if len(slots) > 1 and len(counts) > 1 and all(part.content.shape[0] == count for part in tables):
        raise HashfedError(
            f"{listing(part.source.file for part in tables)} have empty rows in different places. Set "
            "`empty_rows: keep` if such a row is an item with nothing in that file, or `empty_rows: skip`."
        )


def _orient(part: Part, count: int, parts: Sequence[Part], usual: bool | None) -> None:
    rows, columns = part.content.shape
    transposed = part.source.transpose
    if transposed is None and rows == columns > 1:
        transposed = usual
        if usual is None and any(other.key == "labels" for other in parts):
            raise HashfedError(
                f"{part} is {dimensions((rows, columns))}, so its items could be its rows or its columns. "
                f"Write it as {{file: {part.source}, transpose: false}} for rows, or with `transpose: true` "
                "for columns."
            )
    part.transposed = rows != count if transposed is None else transposed
    if part.transposed:
        part.content = part.content.T.tocsr() if sparse.issparse(part.content) else part.content.T
