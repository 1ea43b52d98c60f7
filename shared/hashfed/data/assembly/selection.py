"""A block's `rows`: a condition, a range, a list of numbers or an index file."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hashfed.config.blocks import Block, Source
from hashfed.data.assembly.parts import Part, open_part
from hashfed.data.formats.numbers import plain
from hashfed.data.formats.table import fold, listing
from hashfed.data.rows import RowNumbers
from hashfed.errors import HashfedError, did_you_mean

_RANGE = re.compile(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?")
_REMAINDER = re.compile(r"(?:row|i)\s*%\s*([1-9]\d{0,8})")
_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|<|>|=| not in | in )(.+)")
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class RowFilter:
    """`rows`, parsed. With no operator, `subject` is a range or an index file."""

    subject: str
    operator: str = ""
    values: tuple[str, ...] = ()
    negated: bool = False

    @classmethod
    def of(cls, block: Block) -> "RowFilter | None":
        """None if the block takes every row, or lists the rows' numbers."""
        if not isinstance(text := block.rows, str):
            return None
        negated = text.startswith("not ")
        text = text.removeprefix("not ").strip()
        if not (found := _CONDITION.fullmatch(text)):
            if re.fullmatch(r"[-\d\s.,:]*", text) and not _RANGE.fullmatch(text):
                raise HashfedError(
                    f"rows: {text!r} is unclear. Write 0:100 for rows 0 to 99, or a list as [0, 5]."
                )
            return cls(text, negated=negated)
        subject, sign, value = (piece.strip() for piece in found.groups())
        values = value.strip("[]()").split(",") if sign.endswith("in") else [value]
        cleaned = tuple(value.strip().strip("'\"") for value in values)
        return cls(subject, sign, cleaned, negated != (sign in ("!=", "not in")))

    @property
    def source(self) -> Source | None:
        """The file that it reads, beyond the block's own."""
        if _RANGE.fullmatch(self.subject):
            return None
        source = Source.model_validate(self.subject)
        return source if not self.operator or source.part or Path(source.file).suffix == ".npy" else None


def select(block: Block, parts: Sequence[Part], ids: Sequence[str], base: Path) -> RowNumbers:
    count = len(ids)
    if block.rows is None:
        return np.arange(count)
    if (selection := RowFilter.of(block)) is None:
        chosen = _numbered(list(map(int, block.rows)), count, block.first_row or 0)
    elif selection.operator:
        chosen = np.flatnonzero(_matches(selection, parts, count))
    elif source := selection.source:
        chosen = _listed(source, ids, base, block.first_row)
    else:
        ends = [int(end) if end else None for end in selection.subject.split(":")]
        if (ends[1] or 0) > count:
            raise HashfedError(f"{block.rows} ends past the last of the {count:,} rows. Shorten the range.")
        chosen = np.arange(count)[slice(*ends)]
    if selection and selection.negated:
        chosen = np.setdiff1d(np.arange(count), chosen)
    if not len(chosen):
        raise HashfedError(f"{block.rows or '[]'} picks none of the {count:,} rows. Change it or remove it.")
    return chosen


def condition_column(selection: RowFilter, parts: Sequence[Part]) -> tuple[Part, int] | None:
    """The column that a condition tests; None if it tests the row's number."""
    if not selection.operator or _REMAINDER.fullmatch(selection.subject):
        return None
    if own := next((part for part in parts if part.key == "rows"), None):
        return own, own.positions()[0]
    tables = [part for part in parts if part.table]
    named = [part for part in tables if fold(selection.subject) in map(fold, part.names)]
    if not named and selection.subject == "row":
        return None
    if not tables:
        raise HashfedError(
            f"no table of this block has {selection.subject!r}. Write FILE:{selection.subject}."
        )
    part = (named or tables)[0]
    return part, part.pick([selection.subject])[0]


def _comparable(text: str) -> str:
    return plain(fold(text).removesuffix("."))


def _matches(selection: RowFilter, parts: Sequence[Part], count: int) -> NDArray[np.bool_]:
    if column := condition_column(selection, parts):
        cells = column[0].texts(at=column[1])
    else:
        remainder = _REMAINDER.fullmatch(selection.subject)
        cells = [str(row % int(remainder[1] if remainder else count)) for row in range(count)]
    if selection.operator in _ORDER:
        try:
            numbers = np.array([cell or "nan" for cell in cells], float)
            return np.asarray(_ORDER[selection.operator](numbers, float(selection.values[0])))
        except ValueError as error:
            raise HashfedError(
                f"`{selection.operator}` compares plain numbers ({error}). Use == or in."
            ) from error
    distinct = {cell: _comparable(cell) for cell in dict.fromkeys(cells)}
    for value in selection.values:
        # With `!=`, a misspelt value would let the held-out rows into training.
        if _comparable(value) not in distinct.values():
            hint = did_you_mean(value, distinct) or f" Its values are {listing(distinct)}."
            raise HashfedError(f"no row has {value!r} for {selection.subject}.{hint}")
    wanted = set(map(_comparable, selection.values))
    return np.array([distinct[cell] in wanted for cell in cells])


def _numbered(numbers: Sequence[int], count: int, first: int) -> RowNumbers:
    if outside := [number for number in numbers if not 0 <= number - first < count]:
        hint = "Set `first_row: 1` if they count from 1." if outside == [count] else "Check the list."
        raise HashfedError(
            f"there is no row {outside[0]}: the rows are {first} to {count - 1 + first}. {hint}"
        )
    return np.array(numbers, np.int64) - first


def _listed(source: Source, ids: Sequence[str], base: Path, first: int | None) -> RowNumbers:
    """The rows that an index file gives as numbers, as ids, or as one 0 or 1 for each row."""
    part = open_part(source, base)
    columns = [part.cells(at) for at in part.positions()]
    if min(len(columns), len(columns[0])) > 1:
        raise HashfedError(f"{source} has {len(columns)} columns. Name one after a colon.")
    cells = [cell for column in columns for cell in column]
    if len(cells) == len(ids) > 2 and set(map(_comparable, cells)) <= {"0", "1", "true", "false"}:
        return np.flatnonzero([_comparable(cell) in ("1", "true") for cell in cells])
    rows = {name: row for row, name in enumerate(ids)}
    if all(re.fullmatch(r"-?(0|[1-9]\d*)", _comparable(cell)) for cell in cells):
        numbers = [int(_comparable(cell)) for cell in cells]
        by_id = [rows.get(cell) for cell in cells]
        is_headed_id = fold(part.name(part.positions()[0])).endswith("id")
        if None not in by_id and first is None and (is_headed_id or max(numbers) > len(ids)):
            return np.array(by_id, np.int64)
        if first is None and None not in by_id and by_id != numbers:
            raise HashfedError(
                f"{source} could list ids or row numbers. Put the header `id` above ids; for row numbers, "
                "set `first_row` to 0 or 1."
            )
        if first is None and part.path.suffix.lower() == ".mat" and 0 not in numbers:
            if len(ids) not in numbers:
                raise HashfedError(
                    f"{source} could count rows from 0 or, as MATLAB does, from 1. Set `first_row`."
                )
            first = 1
        return _numbered(numbers, len(ids), first or 0)
    if unknown := [cell for cell in cells if cell not in rows]:
        raise HashfedError(
            f"{source} lists {listing(unknown, 3)}: neither row numbers nor ids. Check it and `ids`."
        )
    return np.array([rows[cell] for cell in cells])
