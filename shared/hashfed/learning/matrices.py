"""Checks users' feature matrices, and reads them a bounded piece at a time."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.errors import HashfedError
from hashfed.learning.model import Modalities, View

UNNAMED = "features"
"""The modality of features that come without a name."""
_CHUNK_VALUES = 2**22
_CHUNK_ROWS = 4096
_LARGEST = np.finfo(np.float32).max


def chunks(rows: int, views: Sequence[View]) -> Iterator[slice]:
    """Runs of rows short enough to be copied in any form."""
    step = min(_CHUNK_ROWS, max(64, _CHUNK_VALUES // sum(view.shape[1] for view in views)))
    return (slice(start, start + step) for start in range(0, rows, step))


def present(matrix: View) -> NDArray[np.bool_]:
    """False for each row that lacks this view. In a checked matrix, one NaN means a whole row of them."""
    if sparse.issparse(matrix):
        found = np.ones(matrix.shape[0], bool)
        found[np.searchsorted(matrix.indptr, np.flatnonzero(np.isnan(matrix.data)), "right") - 1] = False
        return found
    return np.asarray(~np.isnan(matrix[:, 0]))


def any_present(views: Sequence[View]) -> NDArray[np.bool_]:
    return np.asarray(np.any([present(view) for view in views], axis=0))


def modalities_present(features: Modalities) -> NDArray[np.bool_]:
    """(M, n): whether each row has any view of each modality."""
    return np.array([any_present(views) for views in features.values()])


def view_name(modality: str, number: int, views: int) -> str:
    name = UNNAMED if modality == UNNAMED else f"{UNNAMED}[{modality!r}]"
    return f"{name}[{number}]" if views > 1 else name


def as_features(features: Any) -> dict[str, list[View]]:
    """One matrix, a list of views or a dict of modalities, checked and never copied whole."""
    given = features if isinstance(features, Mapping) else {UNNAMED: features}
    if not given or not all(isinstance(modality, str) for modality in given):
        raise HashfedError("features: a dict needs at least one modality, and text for keys, as in 'image'.")
    checked: dict[str, list[View]] = {}
    first, rows = "", 0
    for modality, value in given.items():
        views = value if _lists_views(value) else [value]
        for number, view in enumerate(views):
            name = view_name(modality, number, len(views))
            matrix = _as_matrix(view, name)
            if not first:
                first, rows = name, matrix.shape[0]
            elif matrix.shape[0] != rows:
                raise HashfedError(
                    f"{name} has {matrix.shape[0]:,} rows but {first} has {rows:,}. "
                    "Views must describe the same rows, in the same order."
                )
            checked.setdefault(modality, []).append(matrix)
    empty = ~any_present(all_views(checked))
    if empty.any():
        raise HashfedError(
            f"features: row {empty.argmax()} (from 0) holds only NaN. Remove such rows or fill them in."
        )
    return checked


def all_views(features: Modalities) -> list[View]:
    return [view for views in features.values() for view in views]


def row_count(features: Modalities) -> int:
    return int(all_views(features)[0].shape[0])


def _lists_views(value: Any) -> bool:
    """A list of matrices, as against a matrix written as a list of rows."""
    if not isinstance(value, list | tuple) or not value:
        return False
    head = value[0]
    if isinstance(head, list | tuple):
        return bool(head) and np.iterable(head[0]) and not isinstance(head[0], str)
    return getattr(head, "ndim", 0) >= 2


def _as_matrix(view: Any, name: str) -> View:
    try:
        if (torch := sys.modules.get("torch")) and isinstance(view, torch.Tensor):
            view = view.detach().cpu().to(torch.promote_types(view.dtype, torch.float32))
        matrix = sparse.csr_array(view) if sparse.issparse(view) else np.asarray(view)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise HashfedError(f"{name} is not a matrix of numbers. Give rows of equal length.") from error
    if matrix.dtype.kind not in "biuf":
        raise HashfedError(f"{name} holds {matrix.dtype.name} values. Give a matrix of real numbers.")
    if matrix.ndim != 2 or not matrix.shape[1]:
        hint = " For a single row, use row[None]." if matrix.ndim == 1 else ""
        raise HashfedError(f"{name} has shape {matrix.shape}. Give a matrix with one row an item.{hint}")
    if bad := first_bad_value(matrix):
        row, column, value = bad
        raise HashfedError(
            f"{name} has {'NaN' if np.isnan(value) else value} at row {row}, column {column} (from 0). "
            "Replace it with a finite number below 3e38, or remove the row."
        )
    return matrix


def first_bad_value(matrix: View) -> tuple[int, int, float] | None:
    """The row, column and value of the first that is no finite float32, outside rows that are all NaN."""
    for rows in chunks(matrix.shape[0], [matrix]) if matrix.dtype.kind == "f" else ():
        chunk = matrix[rows]
        values = chunk.data if sparse.issparse(chunk) else chunk
        if not values.size or (values.min() >= -_LARGEST and values.max() <= _LARGEST):
            continue
        values = chunk.toarray() if sparse.issparse(chunk) else chunk
        bad = ~(np.abs(values) <= _LARGEST) & ~np.isnan(values).all(axis=1, keepdims=True)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            return rows.start + row, column, values[row, column]
    return None


def matching(features: Modalities, widths: Mapping[str, Sequence[int]]) -> dict[str, list[View]]:
    """`features` under the names of the modalities that were trained, whose views have these widths."""
    if len(features) == len(widths) == 1 and UNNAMED in {*features, *widths}:
        features = dict(zip(widths, features.values(), strict=True))
    for modality, views in features.items():
        if modality not in widths:
            problem = "has no name" if modality == UNNAMED else f"is {modality!r}"
            raise HashfedError(
                f"features: the modality {problem}, but the encoder was trained on "
                f"{', '.join(map(repr, widths))}. Give a dict with one or more of those keys."
            )
        if len(views) != len(widths[modality]):
            raise HashfedError(
                f"{view_name(modality, 0, 1)} has {len(views)} views, but the encoder was trained on "
                f"{len(widths[modality])}. Give the same views, in the same order."
            )
        for number, (view, width) in enumerate(zip(views, widths[modality], strict=True)):
            if view.shape[1] != width:
                raise HashfedError(
                    f"{view_name(modality, number, len(views))} has {view.shape[1]:,} columns, but the "
                    f"encoder was trained on {width:,}. Give the same kind of features as in training."
                )
    return {modality: list(views) for modality, views in features.items()}
