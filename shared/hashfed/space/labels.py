"""The list of classes, and labels in any common form as a matrix over it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any
from unicodedata import normalize

import numpy as np
import scipy
from numpy.typing import NDArray

from hashfed.errors import HashfedError

Labels = NDArray[np.bool_]
_LabelKey = int | str

MAX_CLASSES = 20_000
MAX_NAME_LENGTH = 200
_MOST_UNKNOWN, _MOST_HINTED = 500, 50
_LISTS = (list, tuple, np.ndarray)
_NAME = re.compile(rf"[^;\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_NAME_LENGTH}}}")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0*)?")


def _key(label: str) -> _LabelKey:
    """What two spellings of one label have in common: 3, "3" and "3.0"; "Cat" and " cat"."""
    text = normalize("NFC", label.strip()).casefold()
    number = _WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text


def _check_count(count: int) -> None:
    if not 2 <= count <= MAX_CLASSES:
        raise HashfedError(f"classes: there are {count:,}. Give from 2 to {MAX_CLASSES:,} classes.")


@dataclass(frozen=True)
class ClassList:
    """A federation's classes, and what earlier revisions called them, so that old label files still read."""

    names: tuple[str, ...]
    numbered: bool
    """Made from a bare count: numbers in labels are positions, never names."""
    former_names: tuple[tuple[str, int], ...] = ()
    former_counts: tuple[int, ...] = ()
    own_words: tuple[tuple[str, int], ...] = ()
    """One owner's words for the classes. They are never stored or sent."""

    def __post_init__(self) -> None:
        _check_count(len(self.names))
        seen: dict[_LabelKey, int] = {}
        for name, position in self.spellings():
            if not _NAME.fullmatch(name):
                raise HashfedError(
                    f"classes: {name[:MAX_NAME_LENGTH]!r} cannot name a class. Use 1 to {MAX_NAME_LENGTH} "
                    "printable characters, without ';', which separates labels."
                )
            if (other := seen.setdefault(_key(name), position)) != position:
                raise HashfedError(
                    f"classes: {name!r} would name two classes, {self.names[other]!r} and "
                    f"{self.names[position]!r}. Case is ignored and former names stay valid; choose another."
                )

    @classmethod
    def of(cls, classes: "int | Iterable[str] | ClassList") -> "ClassList":
        if isinstance(classes, ClassList):
            return classes
        if isinstance(classes, Integral):
            _check_count(int(classes))
            return cls(tuple(map(str, range(classes))), numbered=True)
        if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
            raise HashfedError(f"classes is {classes!r}. Give a count, or a list of names in a fixed order.")
        return cls(tuple(str(name).strip() for name in classes), numbered=False)

    def with_words(self, class_words: Mapping[str, Sequence[str]]) -> "ClassList":
        """The same classes, which these further words name too."""
        meanings: dict[str, int] = {}
        taken = {} if self.numbered else dict(self._positions)
        for name, words in class_words.items():
            position = self.position(name, "class_words")
            for word in words:
                if (other := taken.setdefault(_key(word), position)) != position:
                    raise HashfedError(
                        f"class_words: {word!r} would mean both {self.names[other]!r} and {name!r}. "
                        "List it under one class only."
                    )
                meanings[word] = position
        return replace(self, own_words=tuple(meanings.items()))

    def __len__(self) -> int:
        return len(self.names)

    def spellings(self) -> list[tuple[str, int]]:
        return [*self.former_names, *zip(self.names, range(len(self)), strict=True)]

    @cached_property
    def _positions(self) -> dict[_LabelKey, int]:
        return {_key(name): position for name, position in [*self.spellings(), *self.own_words]}

    def knows(self, word: str) -> bool:
        """Whether the word names a class, now or formerly or as one of the owner's own."""
        return _key(word) in self._positions

    def position(self, name: str, origin: str = "classes") -> int:
        """Where the class that has, or once had, this name stands in the list."""
        if (position := self._positions.get(_key(name))) is None:
            raise HashfedError(f"{origin}: unknown class {name!r}.{self._hint(name) or self._overview(name)}")
        return position

    def _hint(self, name: str) -> str:
        for separator in (r"[,|/+]", r"\s"):
            parts = [part.strip() for part in re.split(separator, name) if part.strip()]
            keys = set(map(_key, parts))
            if len(parts) > 1 and keys <= self._positions.keys() | {len(self)}:
                return f" Separate several labels with ';', as in {';'.join(parts)!r}."
        names, word = {known.casefold(): known for known in self.names}, name.casefold()
        close = get_close_matches(word, names, n=1, cutoff=0.8) or [
            known for known in names if known[0] == word[:1] and sorted(known) == sorted(word)
        ]
        return f" Did you mean {names[close[0]]!r}?" if close else ""

    def _overview(self, words: str) -> str:
        if self.numbered and any(map(str.isalpha, words)):
            return " To use names as labels, list them in `classes` in place of the count."
        return f" The classes are {', '.join(self.names[:12])}{', …' * (len(self) > 12)}."

    def unknown_error(self, counts: Mapping[str, int], origin: str) -> HashfedError:
        """The error that lists all of these words, with the number of rows that has each."""
        words = sorted(counts, key=lambda word: -counts[word])
        lines = [
            f"unknown class {word[:MAX_NAME_LENGTH]!r} in {counts[word]:,} row{'s' * (counts[word] != 1)}."
            + (self._hint(word[:MAX_NAME_LENGTH]) if at < _MOST_HINTED else "")
            for at, word in enumerate(words[:_MOST_UNKNOWN])
        ] + [f"There are {len(words) - _MOST_UNKNOWN:,} more."] * (len(words) > _MOST_UNKNOWN)
        return HashfedError(
            f"{origin}: " + "\n  ".join(lines) + "\nCorrect the labels, map your words to classes with "
            f"`class_words`, or list them in the labels' `ignore`.{self._overview(''.join(words))}"
        )


def typical_label_count(counts: NDArray[Any]) -> float:
    """The mean number of labels of a labelled row; but 1 where rows with several are stray exceptions."""
    labelled, several = np.count_nonzero(counts), np.count_nonzero(counts > 1)
    is_stray = 50 * several <= labelled or (several == 1 and labelled >= 10)
    return 1.0 if is_stray else float(counts.sum() / labelled)


def _first_number(numbers: set[int], classes: ClassList, origin: str) -> int:
    if 0 in numbers:
        return 0
    # An earlier count still marks the last class, unless a class added since has that number as its name.
    last = {len(classes), *(count for count in classes.former_counts if count not in classes._positions)}
    if max(numbers) in last or max(numbers) > len(classes):
        return 1
    raise HashfedError(
        f"{origin} has class numbers from {min(numbers)} to {max(numbers)}, so its {len(classes)} classes "
        "could be counted from 0 or from 1. Set first_class to 0 or 1."
    )


def _class_positions(
    counts: Mapping[_LabelKey, int], classes: ClassList, first_class: int | None, origin: str
) -> list[int]:
    """The class of each label that `counts` lists, or -1 for the -1 that marks a row as unlabelled."""
    marks = set() if classes.knows("-1") or counts.keys() == {-1, 1} else {-1}
    numbers = {key for key in counts if isinstance(key, int)} - marks
    has_own_numbers = any(isinstance(_key(word), int) for word, _ in classes.own_words)
    by_name = has_own_numbers or (not classes.numbered and numbers <= classes._positions.keys())
    numbers = set() if by_name else numbers
    if unknown := counts.keys() - marks - numbers - classes._positions.keys():
        raise classes.unknown_error({str(key): counts[key] for key in counts if key in unknown}, origin)
    if not numbers:
        return [classes._positions.get(key, -1) for key in counts]
    if min(numbers) < 0:
        raise HashfedError(
            f"{origin}: unknown class {min(numbers)}. Number the classes from 0 or 1, or list the numbers "
            "in `classes` or `class_words`. If it means no label, list it in the labels' `ignore`."
        )
    first = _first_number(numbers, classes, origin) if first_class is None else first_class
    if outside := [number for number in numbers if not 0 <= number - first < len(classes)]:
        raise HashfedError(
            f"{origin}: unknown class {max(outside)}. Counted from {first}, the {len(classes)} classes end "
            f"at {first + len(classes) - 1}. Check the labels, the class count and first_class."
        )
    return [int(key) - first if key in numbers else classes._positions.get(key, -1) for key in counts]


def _row_keys(row: Any) -> list[_LabelKey]:
    if isinstance(row, bytes):
        row = row.decode(errors="replace")
    if isinstance(row, str):
        return [_key(part) for part in row.split(";") if part.strip()]
    if isinstance(row, Iterable):
        if getattr(row, "ndim", None) == 0:
            return _row_keys(np.asarray(row).item())
        return [key for label in row for key in _row_keys(label)]
    # pandas' NA has no truth value, so the missing values are told by how they print.
    return [] if str(row) in ("None", "nan", "<NA>") else [_key(str(row))]


def _stacked(rows: list[Any]) -> NDArray[Any]:
    """Lists of one length as a matrix, with NaN in unlabelled rows. Anything else gives no matrix."""
    widths = {len(row) for row in rows if isinstance(row, _LISTS)}
    if len(widths) != 1:
        return np.array([])
    missing = [np.nan] * widths.pop()
    try:
        return np.array([row if isinstance(row, _LISTS) or _row_keys(row) else missing for row in rows])
    except ValueError:
        return np.array([])


def _indicator_rows(labels: Any, origin: str) -> Labels | None:
    """The labels if they are rows of 0/1 or -1/+1, or None if they name their classes."""
    try:
        given = labels.toarray() if scipy.sparse.issparse(labels) else np.asarray(labels)
    except ValueError:
        given = np.fromiter(labels, object)
    if given.ndim not in (1, 2):
        raise HashfedError(f"{origin} has shape {given.shape}. Give one label, list or 0/1 row for each row.")
    table = _stacked(given.tolist()) if given.dtype == object else given
    if table.ndim != 2 or table.shape[1] < 2 or table.dtype.kind not in "biuf":
        return None
    if table.dtype == bool:
        return np.asarray(table)
    stray = (table != 0) & (table != 1) & (table != -1) & ~np.isnan(table)
    if not stray.any():
        return np.asarray(table == 1)
    if isinstance(labels, Sequence) or given.ndim == 1:
        return None
    row, column = np.argwhere(stray)[0]
    raise HashfedError(
        f"{origin} has {table.shape[1]} columns, so it must hold only 0 and 1, but row {row} holds "
        f"{table[row, column]}. Give a 0/1 column for each class, or one column of names or numbers."
    )


def _mentions(labels: Any) -> "tuple[list[_LabelKey], scipy.sparse.csr_array]":
    """The distinct labels, and which rows mention each."""
    if not isinstance(labels, Sequence):
        labels = labels.toarray() if scipy.sparse.issparse(labels) else np.asarray(labels)
        if labels.dtype.kind in "biufUS" and labels.size == len(labels):
            distinct, inverse = np.unique(labels.ravel(), return_inverse=True)
            keys, mentions = _mentions(distinct.tolist())
            return keys, mentions[inverse]
    columns: dict[_LabelKey, int] = {}
    rows = [[columns.setdefault(key, len(columns)) for key in _row_keys(row)] for row in labels]
    cells = np.array([column for row in rows for column in row], np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    return list(columns), scipy.sparse.csr_array(
        (np.ones(len(cells), bool), cells, starts), (len(rows), len(columns))
    )


def _spread(mentions: "scipy.sparse.csr_array", positions: list[int], classes: int) -> Labels:
    matrix = np.zeros((mentions.shape[0], classes), bool)
    rows, columns = mentions.nonzero()
    columns = np.array(positions, np.int64)[columns]
    matrix[rows[columns >= 0], columns[columns >= 0]] = True
    return matrix


def label_matrix(
    labels: Any,
    classes: ClassList,
    *,
    first_class: int | None = None,
    origin: str = "labels",
    repeats: NDArray[Any] | None = None,
) -> Labels:
    """Labels as a matrix (n, c). A row that is None, NaN, -1 or empty is unlabelled, and all False.

    A row is a name, a number, "a;b", a list of names or numbers, or a row of 0/1 or -1/+1. Numbers are
    positions, unless each is the name of a class. They count from `first_class`; without it, from 0 if 0
    occurs and from 1 if c does. `repeats` says how many rows each one stands for, which an error reports.
    """
    matrix = _indicator_rows(labels, origin)
    if matrix is None:
        keys, mentions = _mentions(labels)
        rows = mentions.T @ (np.ones(mentions.shape[0], int) if repeats is None else repeats)
        counts = dict(zip(keys, rows.tolist(), strict=True))
        return _spread(mentions, _class_positions(counts, classes, first_class, origin), len(classes))
    headings = [heading for heading in getattr(labels, "columns", ()) if isinstance(heading, str)]
    if not classes.numbered and len(headings) == matrix.shape[1]:
        # pandas.get_dummies sorts its columns, so their order says nothing.
        positions = [classes.position(heading, f"the header of {origin}") for heading in headings]
        return _spread(scipy.sparse.csr_array(matrix), positions, len(classes))
    if matrix.shape[1] in classes.former_counts:
        return np.pad(matrix, ((0, 0), (0, len(classes) - matrix.shape[1])))
    if matrix.shape[1] != len(classes):
        raise HashfedError(
            f"{origin} has {matrix.shape[1]} columns of 0 and 1, but there are {len(classes)} classes. "
            "Give one column for each class, or the classes' names."
        )
    return matrix


def matching_labels(query_labels: Any, item_labels: Any) -> tuple[Labels, Labels]:
    """Both as matrices over the same columns, where there is no list of classes to go by."""
    queries = _indicator_rows(query_labels, "query_labels")
    items = _indicator_rows(item_labels, "item_labels")
    if known := [matrix.shape[1] for matrix in (queries, items) if matrix is not None]:
        classes = ClassList.of(max(known))
        return (
            label_matrix(query_labels, classes, origin="query_labels"),
            label_matrix(item_labels, classes, origin="item_labels"),
        )
    (query_keys, asked), (item_keys, held) = _mentions(query_labels), _mentions(item_labels)
    # Only the queries' classes can make an item relevant; all others share one last column.
    columns = {key: column for column, key in enumerate(query_keys)}
    other = len(columns)
    return (
        _spread(asked, list(range(other)), other + 1),
        _spread(held, [columns.get(key, other) for key in item_keys], other + 1),
    )


def classes_in(labels: Any) -> ClassList:
    """The columns of 0/1 rows, or else the distinct labels in order, spelled as they were given."""
    if (matrix := _indicator_rows(labels, "labels")) is not None:
        return ClassList.of(matrix.shape[1])
    keys = sorted(_mentions(labels)[0], key=lambda key: (isinstance(key, str), key))
    if len(keys) < 2:
        raise HashfedError("labels: CMTM needs at least two classes to tell apart. Label rows of another.")
    if all(isinstance(key, int) for key in keys):
        return ClassList.of(map(str, keys))
    spellings = {_key(name): name for text in dict.fromkeys(_texts(labels)) for name in text.split(";")}
    return ClassList.of(spellings.get(key, str(key)) for key in keys)


def _texts(labels: Any) -> Iterator[str]:
    if isinstance(labels, str):
        yield labels
    elif isinstance(labels, Iterable):
        for label in labels if isinstance(labels, Sequence | Set) else np.asarray(labels):
            yield from _texts(label)
