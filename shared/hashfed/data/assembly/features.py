"""One view's matrix of numbers, without the columns that hold labels or ids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hashfed.data.assembly.ids import ENOUGH_ROWS
from hashfed.data.assembly.parts import Part
from hashfed.data.formats.arrays import DataMatrix
from hashfed.data.formats.numbers import are_whole, is_word, plain, read_numbers
from hashfed.data.formats.table import fold, listing, names_a_label, names_an_id
from hashfed.data.rows import RowNumbers, Spec, take_rows
from hashfed.errors import HashfedError
from hashfed.learning.matrices import first_bad_value


@dataclass(frozen=True)
class ColumnRoles:
    """What the rest of the block says about a view's columns."""

    roles: Mapping[int, str]
    """The key path that uses a column of the same file, by the column's position."""
    label_names: frozenset[str] = frozenset()
    labels: tuple[Part, int] | None = None
    """The labels' source and column, where they lie in one."""


def plain_spec(width: int) -> Spec:
    """The spec of a matrix that is used as it is."""
    spec = {"kind": "features", "width": width, "names": [], "offered": width}
    return spec | {"dropped": [], "transposed": False}


def read_features(
    part: Part, rows: RowNumbers, context: ColumnRoles, spec: Spec | None, notes: list[str]
) -> tuple[DataMatrix, Spec]:
    """These rows of a view, and how it was made. `spec` is how the training rows were."""
    is_libsvm = any(entry.kind == "libsvm" for entry in part.entries.values())
    if is_libsvm and spec:
        # Such a file shows only the last column that it uses.
        part.content.resize(part.content.shape[0], spec["offered"])
    offered = part.positions()
    reasons = {at: reason for at in offered if (reason := _known_use(part, at, context))}
    if is_libsvm and not spec and part.content.indices.all():
        reasons[0] = "the file counts its columns from 1"
    signs = {at: _telltale(part, at, context) for at in offered if not spec and at not in reasons}
    found = {at: sign for at, sign in signs.items() if sign}
    for at, (why, is_sure) in found.items():
        if is_sure and at not in part.singled_out and len(found) < len(offered):
            reasons[at] = why
        else:
            notes.append(f"{part}: column {part.name(at)!r} is a feature, though {why}. `exclude` drops it.")
    kept = [at for at in offered if at not in reasons]
    if spec is not None:
        kept = _as_in_training(part, offered, kept, spec)
    if not kept:
        raise HashfedError(f"{part.source} has no column but labels and ids. Name the columns of features.")
    left_out = set(offered) - set(kept)
    for why in dict.fromkeys(reasons.values()):
        if names := [repr(part.name(at)) for at in reasons if reasons[at] == why and at in left_out]:
            notes.append(f"{part}: column {listing(names)} is not a feature: {why}.")
    matrix = _numbers(part, kept, part.index[rows])
    _check_repeats(part, kept, rows)
    if spec is not None and matrix.shape[1] != spec["width"]:
        raise HashfedError(
            f"{part.source} has {matrix.shape[1]:,} columns of features, but the training rows have "
            f"{spec['width']:,}. Give the same features, or pick them with `columns` or `exclude`."
        )
    _check_values(matrix, part, kept, part.index[rows])
    names = [part.names[at] for at in kept] if part.names else []
    return matrix, spec or {
        **plain_spec(int(matrix.shape[1])),
        "names": names if all(map(is_word, names)) and len(set(map(fold, names))) == len(names) else [],
        "offered": len(offered),
        "dropped": [number for number, at in enumerate(offered) if at in reasons],
        "transposed": part.transposed,
    }


def _known_use(part: Part, at: int, context: ColumnRoles) -> str | None:
    """Why a column is no feature, going by the block's settings and the header."""
    role = context.roles.get(at)
    if role in ("labels", "ids") or (role and at not in part.singled_out):
        return f"it is read for `{role}`"
    if at in part.singled_out or not part.table:
        return None
    if at in part.joined_by or (part.source.id and fold(part.source.id) in (fold(part.name(at)), str(at))):
        return "it holds ids"
    name = part.names[at] if part.names else "?"
    # JSON's mappings from ids to vectors and to labels both call their column `value`.
    if names_a_label(name) or (fold(name) in context.label_names and part.names[1:] != ["value"]):
        return "it is named like a label"
    if name == "split" and part.holds_words(at):
        return "it names the split"
    is_named = names_an_id(name) and (name or at == 0)
    is_numbered = is_named and (fold(name) == "id" or are_whole(part.sample(at)))
    if is_numbered or ((is_named or at == 0) and part.holds_words(at)):
        variety = len(set(part.cells(at))) / part.content.shape[0]
        if variety == 1 or (is_named and (variety > 0.5 or part.further)):
            return "it is named like an id" if is_named else "it holds the items' names"
    return None


def _telltale(part: Part, at: int, context: ColumnRoles) -> tuple[str, bool] | None:
    """Why a column may be no feature, going by its values, and whether that is sure."""
    is_outer = at in (0, part.content.shape[1] - 1)
    if part.table and part.holds_words(at):
        is_mirror = context.labels and _mirrors(part, at, *context.labels)
        return ("it repeats the labels", True) if is_mirror else None
    if not (part.table or is_outer) or part.content.shape[0] < ENOUGH_ROWS:
        return None
    if not are_whole(head := part.cells(at, 200)):
        return None
    if len(set(head)) == len(head) and len(values := set(part.cells(at))) == part.content.shape[0]:
        if _is_run(values):
            return "it numbers the rows", True
        return ("its whole numbers all differ, as ids do", False) if at == 0 else None
    if not (context.labels and _mirrors(part, at, *context.labels)):
        return None
    # A column with a name of its own may honestly predict the labels. A nameless one is their copy.
    name, values = fold(part.name(at)), set(part.cells(at)) - {""}
    if is_word(name):
        words = ["^y$", "label", "class", "categ", "target", "code$"]
        words += [re.escape(label) for label in context.label_names if label[1:]]
        return "it repeats the labels", bool(re.search("|".join(words), name))
    is_copy = _is_run(values) or values <= set(context.labels[0].cells(context.labels[1]))
    # Two classes are too few to accuse a column of an array, where 0/1 features are common.
    return "it repeats the labels", is_outer and is_copy and len(values) > (1 if part.table else 2)


def _is_run(numbers: set[str]) -> bool:
    whole = {int(plain(cell)) for cell in numbers if cell} if are_whole(numbers) else {0}
    return len(whole) == len(numbers) == max(whole) - min(whole) + 1


def _mirrors(part: Part, at: int, labels: Part, label_at: int) -> bool:
    """Whether each label goes with one value of the column, and each value with one label."""
    rows = np.c_[part.index, labels.index][(part.index >= 0) & (labels.index >= 0)]
    # The first rows acquit nearly every column, and cheaply.
    for most in (200, None):
        cells, words = part.cells(at, most), labels.cells(label_at, most)
        some = rows[(rows[:, 0] < len(cells)) & (rows[:, 1] < len(words))].tolist()
        pairs = {(cells[ours], words[theirs]) for ours, theirs in some if words[theirs] not in ("", "-1")}
        if not len(pairs) == len({cell for cell, _ in pairs}) == len({word for _, word in pairs}):
            return False
    return 4 <= 2 * len(pairs) <= len(rows) or {cell == word for cell, word in pairs} == {True}


def _as_in_training(part: Part, offered: list[int], kept: list[int], spec: Spec) -> list[int]:
    if spec["names"] and part.names:
        positions = {fold(part.names[at]): at for at in offered}
        absent = [name for name in spec["names"] if fold(name) not in positions]
        if not absent:
            return [positions[fold(name)] for name in spec["names"]]
        if len(absent) < len(spec["names"]) and not part.asked:
            raise HashfedError(
                f"{part.source} lacks the columns {listing(absent)}, which the training rows have. Add them, "
                "or list the columns to use, in training's order, with `columns`."
            )
    if len(offered) == spec["offered"] and len(kept) > len(offered) - len(spec["dropped"]):
        dropped = {offered[number] for number in spec["dropped"]}
        return [at for at in kept if at not in dropped]
    return kept


def _numbers(part: Part, kept: list[int], rows: RowNumbers) -> DataMatrix:
    if table := part.table:
        if words := [table.name(at) for at in kept if part.holds_words(at)]:
            file = part.source.file
            raise HashfedError(
                f"{part.source} has text, not numbers, in the columns {listing(words)}. Leave them out, as "
                f"in {{file: {file}, exclude: [{listing(words)}]}}, or name one column of raw text or paths, "
                f"as in {file}:{words[0]}. If each line is one text, set `separator: none`."
            )
        held = rows >= 0
        return take_rows(read_numbers(table, kept, rows[held]), np.where(held, np.cumsum(held) - 1, -1))
    if part.content.dtype.kind == "U":
        raise HashfedError(
            f"{part.source} holds text in several columns. Name numbers, or one column of text."
        )
    matrix = take_rows(part.content, rows)
    is_run = kept == list(range(kept[0], kept[-1] + 1))
    return matrix[:, kept[0] : kept[-1] + 1] if is_run else matrix[:, kept]


def _check_repeats(part: Part, kept: list[int], rows: RowNumbers) -> None:
    """All rows of one item hold the same numbers."""
    places, others = part.further_rows(rows)
    if len(places):
        ours, theirs = (_numbers(part, kept, some) for some in (part.index[rows[places]], others))
        if (differs := abs(ours * 1.0 - theirs).sum(axis=1) > 0).any():
            raise part.disagreement(rows[places[differs.argmax()]])


def _check_values(matrix: DataMatrix, part: Part, kept: list[int], rows: RowNumbers) -> None:
    """Every value is finite, except in a row that is missing altogether."""
    if not (bad := first_bad_value(matrix)):
        return
    row, column, value = bad
    place = f"{part.source}, row {rows[row]}, column {column} (from 0)"
    if part.table and len(kept) == matrix.shape[1]:
        place = part.table.place(rows[row], kept[column])
    shown = "is NaN or empty" if np.isnan(value) else f"is {value}"
    wanted = "number within ±3e+38" if np.isfinite(value) else "finite number"
    raise HashfedError(
        f"{place} {shown}. Fill in a {wanted}, or leave out the row with `rows` or the column with `exclude`."
    )
