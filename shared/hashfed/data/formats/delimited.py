"""CSV, TSV and other text with one item a line."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from hashfed.config.blocks import Source
from hashfed.data.formats.layout import SEPARATORS, Record, TextLayout, find_layout, split
from hashfed.data.formats.numbers import is_number, is_word, read_numbers
from hashfed.data.formats.table import DataTable, column_texts, fold
from hashfed.errors import HashfedError

_HEAD_LINES = 60
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|mittelwert)( ?\(.*\))?:?")
_SPREADS = re.compile(r"(sd|se|sem|st\.?d\.?( ?dev\.?)?|stdev|count|n|min|max|median|\d\d%):?")


def read_delimited(path: Path, data: bytes, source: Source, wanted: frozenset[str]) -> DataTable:
    # A cell may hold a whole document.
    csv.field_size_limit(2**31 - 1)
    head = list(islice(map(bytes.decode, io.BytesIO(data)), _HEAD_LINES + (source.skip or 0)))
    layout = find_layout(head, source, wanted, str(path))
    records = _records(data, layout, path, source.footer or 0)
    columns, lines = _regular(data, layout) or _irregular(records, layout.width)
    # Joining files end to end repeats their header. One word alone, or numbers, could as well be an item.
    is_repeatable = layout.width > 1 and any(map(is_word, layout.names))
    headers = _rows_equal(columns, layout.names) if is_repeatable else np.empty(0, np.int64)
    notes = [f"{path}: line {n} is no item, and was skipped." for n in (*layout.skipped, *lines[headers[:9]])]
    if source.header is None and layout.names and not any(map(is_word, layout.names)):
        notes.append(f"{path}: its first row of numbers was taken for a header. `header: false` keeps it.")
    rows = np.delete(np.arange(len(lines)), np.r_[_rows_equal(columns, [""] * layout.width), headers])
    if not len(rows):
        raise HashfedError(f"{path} has a header but no rows. If that line is an item, set `header: false`.")
    columns = [column.take(rows) for column in columns] if len(rows) < len(lines) else columns
    found = {"separator": layout.separator, "header": bool(layout.names), "skip": layout.skip}
    settings = {**found, "decimal": source.decimal}
    whole = DataTable(path, layout.names, columns, settings=settings, lines=lines[rows])
    footer = _footer(whole) if source.footer is None else min(source.footer, len(rows) - 1)
    count, slots = len(rows) - footer, rows - np.searchsorted(headers, rows)
    notes += [f"{path}: line {line} holds totals, and was skipped." for line in lines[rows[count:]]]
    used = [at for at in range(layout.width) if (layout.names and layout.names[at]) or whole.sample(at)]
    if len(used) < layout.width:
        notes.append(f"{path}: {layout.width - len(used)} empty columns were skipped, and are not counted.")
    return DataTable(
        path,
        [layout.names[at] for at in used] if layout.names else [],
        [columns[at][:count] for at in used],
        settings=whole.settings | {"footer": footer or None},
        notes=notes,
        lines=lines[rows[:count]],
        slots=slots[:count],
        records=slots[count] if footer else len(lines) - len(headers),
    )


def _regular(data: bytes, layout: TextLayout) -> tuple[list[Any], NDArray[np.int64]] | None:
    """The columns and line numbers of a file whose lines are all whole rows. Arrow is fast, but lenient."""
    mark = SEPARATORS.get(layout.separator, layout.separator)
    is_quoted = layout.quotes is not False and b'"' in data
    if not mark or (mark == " " and (is_quoted or b"\t" in data or b"  " in data)):
        return None
    if is_quoted:
        padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(padded == ord('"'))
        outside = padded[np.r_[quotes[0::2] - 1, quotes[1::2] + 1]]
        if len(quotes) % 2 or not np.isin(outside, list(f'{mark}"\n'.encode())).all():
            return None
    (body := io.BytesIO(data)).seek(sum(map(len, islice(io.BytesIO(data), layout.start))))
    names, block_size = list(map(str, range(layout.width))), max(2**20, 2**13 * layout.width)
    with suppress(pa.ArrowInvalid):
        table = pa.csv.read_csv(
            pa.BufferReader(memoryview(data)[body.tell() :]),
            pa.csv.ReadOptions(block_size=block_size, column_names=names),
            pa.csv.ParseOptions(delimiter=mark, quote_char=is_quoted and '"', ignore_empty_lines=False),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        if not is_quoted or len(table) == data.count(b"\n", body.tell(), len(data) - 1) + 1:
            return table.columns, layout.start + 1 + np.arange(len(table))
    return None


def _irregular(records: Iterator[Record], width: int) -> tuple[list[Any], NDArray[np.int64]]:
    chunks, lines = [[pa.array([], pa.string())] * width], []
    while chunk := list(islice(records, 4096)):
        lines += [line for line, _ in chunk]
        chunks.append([pa.array(cells) for cells in zip(*(cells for _, cells in chunk), strict=True)])
    return [pa.chunked_array(pieces) for pieces in zip(*chunks, strict=True)], np.array(lines, np.int64)


def _records(data: bytes, layout: TextLayout, path: Path, footer: int) -> Iterator[Record]:
    """The records below the header, all of one width. Those of the footer are made to fit."""
    last, width, end = layout.start, layout.width, data.rstrip().count(b"\n") + 1 - footer
    stray = "If quotation marks in this file are ordinary characters, set this source's `quotes: false`."
    try:
        lines = islice(map(bytes.decode, io.BytesIO(data)), layout.start, None)
        for line, cells in split(lines, layout.separator, layout.quotes, first=layout.start + 1):
            if line > last + 1 and layout.quotes is None and _swallows_rows(cells, layout):
                raise HashfedError(
                    f"{path}, line {last + 1}: a quotation mark makes one cell of the lines up to {line}, "
                    f"which look like rows of their own. {stray} If they are one cell, set `quotes: true`."
                )
            if line <= end and any(cells) and (len(cells) < width or any(cells[width:])):
                raise HashfedError(
                    f"{path}, line {line} has {len(cells)} cells where the table has {width}. The file may "
                    f"be truncated, or a cell may hold the separator ({layout.separator!r}) without quotes. "
                    "Correct the line, or set this source's `separator` (`none` for one column), `skip` or "
                    "`footer`."
                )
            last = line
            yield line, cells[:width] + [""] * (width - len(cells))
    except csv.Error as error:
        raise HashfedError(
            f"{path}, line {last + 1}: a quotation mark is not closed where its cell ends. The file may be "
            f"truncated. Inside a quoted cell, write each quotation mark twice. {stray}"
        ) from error


def _swallows_rows(cells: list[str], layout: TextLayout) -> bool:
    """Whether a record's lines are rows like its first. Prose has a space after a comma; rows do not."""
    mark = SEPARATORS.get(layout.separator, layout.separator)
    rows = [line.split(mark) for line in mark.join(cells).split("\n") if line]
    others = [at for at, cell in enumerate(cells) if "\n" not in cell]
    if len(rows) < 2 or any(len(row) != len(cells) for row in rows):
        return False
    forms = {tuple(is_number(row[at]) for at in others) for row in rows}
    return len(forms) == 1 and (mark == "\t" or not any(cell[:1] == " " for row in rows for cell in row))


def _rows_equal(columns: Sequence[Any], cells: Sequence[str]) -> NDArray[np.int64]:
    rows = np.flatnonzero(np.asarray(pc.equal(pc.ascii_trim_whitespace(columns[0]), cells[0])))
    for column, cell in zip(columns[1:], cells[1:], strict=True):
        rows = rows[np.array(column_texts(column.take(rows))) == cell] if len(rows) else rows
    return rows


def _footer(table: DataTable) -> int:
    """How many last rows are totals: they are named so, and hold the sums or means of the rows above."""
    count = table.shape[0]
    last = list(zip(*(column_texts(column[max(2, count - 8) :]) for column in table.columns), strict=True))
    footer, totals = 0, []
    for row in reversed(last):
        if _TOTALS.fullmatch(name := fold(next(filter(None, row), ""))):
            totals.append(-1 - footer)
        # A row such as `SD` is not checked, so it counts only beside totals and if it has an empty cell.
        elif all(row) or not _SPREADS.fullmatch(name):
            break
        footer += 1
    numeric = [at for at, cell in enumerate(last[totals[0]] if totals else ()) if is_number(cell)]
    if not numeric:
        return 0
    with suppress(HashfedError):
        values = np.nan_to_num(read_numbers(table, numeric, np.arange(count)))
        above, below = values[:-footer], values[totals]
        fits = [np.isclose(below, total, 0.005, 0.005) for total in (above.sum(axis=0), above.mean(axis=0))]
        if (np.mean(fits, axis=2).max(axis=0) > 0.5).all():
            return footer
    if all(last[totals[0]]) and table.shape[1] > 1:
        return 0
    raise HashfedError(
        f"{table.place(count - footer, 0)} is named like a row of totals, but does not add up. Give this "
        f"source `footer: {footer}` to leave it out, or `footer: 0` if it is an item."
    )
