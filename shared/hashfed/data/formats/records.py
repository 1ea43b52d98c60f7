"""Tables whose cells have types: Parquet, workbooks, JSON, COCO and ARFF."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hashfed.config.blocks import Source
from hashfed.data.formats.delimited import read_delimited
from hashfed.data.formats.limits import check_archive, check_cells, check_fits
from hashfed.data.formats.table import DataTable, as_text, fold, listing, names_a_label, names_an_id
from hashfed.errors import HashfedError


def read_parquet(path: Path, files: Sequence[Path]) -> DataTable:
    from pyarrow import parquet

    groups = [m.row_group(at) for m in map(parquet.read_metadata, files) for at in range(m.num_row_groups)]
    values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    check_fits(str(path), 16 * values + sum(group.total_byte_size for group in groups))
    shards = [parquet.ParquetFile(file).read() for file in files]
    for at, file in enumerate(files if path.is_dir() else ()):
        # Spark and Arrow move a column into the names of folders such as year=2020.
        inner = file.relative_to(path).as_posix()
        named = dict(re.findall(r"([^/=]+)=([^/]*)/", inner))
        # The Hugging Face hub keeps the shards of all splits together.
        if split := re.search(r"\b(train|test|validation|dev)\b", inner):
            named.setdefault("split", split[1])
        for name, value in ((n, v) for n, v in named.items() if n not in shards[at].column_names):
            shards[at] = shards[at].append_column(name, pa.repeat(value, len(shards[at])))
        if set(shards[at].column_names) != set(shards[0].column_names):
            raise HashfedError(f"{file} has other columns than {files[0]}. Name one file, not their folder.")
    table = pa.concat_tables(shards, promote_options="permissive") if shards[1:] else shards[0]
    while any(pa.types.is_struct(kind) for kind in table.schema.types) and "bytes: " not in str(table.schema):
        table = table.flatten()
    if not len(table):
        raise HashfedError(f"{path} has no rows. Save it again.")

    # The Hugging Face datasets library stores a label as its position in the file's own list of names.
    described = json.loads((shards[0].schema.metadata or {}).get(b"huggingface", "{}"))

    def decoded(name: str, column: Any) -> Any:
        feature = described.get("info", {}).get("features", {}).get(name)
        if isinstance(feature, dict) and "names" in feature:
            return pa.array([feature["names"][n] if n not in (None, -1) else "" for n in column.to_pylist()])
        column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        return column.cast("string") if re.match("large_str|string_|time|date", str(column.type)) else column

    return DataTable(path, table.column_names, list(map(decoded, table.column_names, table.columns)))


def read_workbook(path: Path, source: Source, wanted: frozenset[str]) -> DataTable:
    from python_calamine import CalamineWorkbook

    check_archive(path)
    with CalamineWorkbook.from_path(path) as book:
        chosen = [name for name in book.sheet_names if fold(name) == fold(source.sheet or name)]
        sheets = {name: sheet for name in chosen if (sheet := book.get_sheet_by_name(name)).height}
    tops = {name: {fold(str(c)) for row in s.to_python(nrows=13) for c in row} for name, s in sheets.items()}
    fitting = [name for name in sheets if len(sheets) == 1 or tops[name] >= set(map(fold, wanted))]
    if len(fitting) != 1:
        problem = f"no sheet {source.sheet!r}" if source.sheet else f"{len(sheets)} sheets"
        raise HashfedError(
            f"{path} has {problem} with cells. Set this source's `sheet` to one of "
            f"{listing(book.sheet_names)}."
        )
    check_cells(path, sheets[fitting[0]].height * sheets[fitting[0]].width, "Save it as CSV")
    out, mark = io.StringIO(), source.decimal or "."
    csv.writer(out, lineterminator="\n").writerows(
        [as_text(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row]
        for row in sheets[fitting[0]].to_python(skip_empty_area=False)
    )
    as_csv = source.model_copy(update={"separator": ",", "quotes": True})
    table = read_delimited(path, out.getvalue().replace("\r", "").encode(), as_csv, wanted)
    return replace(table, settings={"sheet": fitting[0]} | table.settings | {"separator": None})


def table_of(path: Path, columns: Mapping[str, Sequence[Any]], **details: Any) -> DataTable:
    def column(cells: Sequence[Any]) -> Any:
        with suppress(ValueError, TypeError, OverflowError):
            return pa.array(cells)
        return pa.array(map(as_text, cells))

    if len(set(map(len, columns.values()))) != 1 or not all(map(len, columns.values())):
        raise HashfedError(f"{path} holds no table. Save a list of records, with one for each item.")
    return DataTable(path, list(columns), list(map(column, columns.values())), **details)


def _flat(record: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(record, dict):
        return {prefix[:-1] or "value": record}
    return {
        name: cell for key, inner in record.items() for name, cell in _flat(inner, f"{prefix}{key}.").items()
    }


def _coco(document: Mapping[str, Any]) -> list[Any]:
    """A record for each picture, with its categories as `label` and its captions as `caption`."""
    names = {category["id"]: category["name"] for category in document.get("categories", ())}
    found: dict[Any, dict[str, Any]] = defaultdict(lambda: defaultdict(list))
    for note in document["annotations"]:
        if "category_id" in note:
            found[note["image_id"]]["label"].append(names.get(note["category_id"], str(note["category_id"])))
        if "caption" in note:
            record = found[note["image_id"]]
            record["caption"] = f"{record.get('caption', '')}\n{note['caption']}"
    return [{"file_name": p["file_name"], "image_id": p["id"], **found[p["id"]]} for p in document["images"]]


def _pandas_index(keys: list[Any]) -> dict[str, Sequence[Any]]:
    """A column without a name, as in a CSV file, unless the keys only count the rows."""
    return {} if all(str(key) == str(row) for row, key in enumerate(keys)) else {"": keys}


def read_json(path: Path, data: bytes, is_lines: bool, wanted: frozenset[str]) -> DataTable:
    try:
        lines = filter(bytes.strip, data.split(b"\n")) if is_lines else ()
        document = list(map(json.loads, lines)) if is_lines else json.loads(data)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and not is_lines:
            return read_json(path, data, True, wanted)
        line = error.lineno + data.count(b"\n", 0, max(0, data.find(error.doc.encode())))
        raise HashfedError(
            f"{path}, line {line} is truncated or not JSON: {error.msg}. Correct it."
        ) from error
    if isinstance(document, dict):
        lists = [cells for cells in document.values() if cells and isinstance(cells, list)]
        records = [cells for cells in lists if isinstance(cells[0], dict)]
        if {"images", "annotations"} <= document.keys():
            document = _coco(document)
        elif {"columns", "data"} <= document.keys():
            columns = zip(map(str, document["columns"]), zip(*document["data"], strict=True), strict=True)
            return table_of(path, _pandas_index(document.get("index", [])) | dict(columns))
        elif len(records) == 1:
            document = records[0]
        elif any(key in wanted or names_an_id(key) or names_a_label(key) for key in document):
            # These are columns, which pandas saves by its index.
            rows = list(first) if isinstance(first := next(iter(document.values())), dict) else []
            cells = {key: list(map(v.get, rows)) if rows else v for key, v in document.items()}
            return table_of(path, _pandas_index(rows) | cells)
        else:
            document = [{"id": key, **_flat(record)} for key, record in document.items()]
    flat = [_flat(record) for record in document]
    names = dict.fromkeys(name for record in flat for name in record)
    check_cells(path, len(names) * len(flat) - len(data), "Give all of its records the same keys")
    return table_of(path, {name: [record.get(name) for record in flat] for name in names})


def read_arff(path: Path, data: bytes) -> DataTable:
    import arff

    cells = data.lower().count(b"@attribute") * data.count(b"\n")
    check_cells(path, cells - len(data), "Save it as LIBSVM or a sparse .npz")
    # Unlike Weka, the library knows no dates, and needs a space on both sides of an attribute's name.
    declared = r"""(?im)^\s*(@attribute|@relation)\s+('.*?'|".*?"|[^\s{]+)[ \t]*"""
    text = re.sub(rf"{declared}date\b.*", r"\1 \2 string", data.decode())
    document = arff.loads(re.sub(declared, r"\1 \2 ", text))
    columns = zip(document["attributes"], zip(*document["data"], strict=True), strict=False)
    return table_of(path, {name: cells for (name, _), cells in columns})
