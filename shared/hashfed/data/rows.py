"""The rows of a block, once read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.data.formats.arrays import DataMatrix

T = TypeVar("T")
Spec = dict[str, Any]
"""How one view was made, as JSON. Its "kind" is features, image, text, audio or (from a plug-in) file."""
Extractors = dict[str, list[Spec | None]]
RowNumbers = NDArray[np.int64]


def take_rows(matrix: DataMatrix, rows: RowNumbers) -> DataMatrix:
    """These rows, with NaN for each that is -1. Evenly spaced rows of a mapped file stay on disk."""
    if (absent := rows < 0).any():
        if sparse.issparse(matrix):
            return sparse.vstack([matrix, np.full((1, matrix.shape[1]), np.nan)], format="csr")[rows]
        return np.where(absent[:, None], np.nan, matrix[rows])
    steps = np.unique(np.diff(rows))
    return matrix[rows[0] : rows[-1] + 1 : steps[0]] if len(steps) == 1 and steps[0] > 0 else matrix[rows]


def has_view(matrix: DataMatrix) -> NDArray[np.bool_]:
    """False for each missing row. In a checked matrix, one NaN means a whole row of them."""
    return np.asarray(~np.isnan(matrix[:, [0]].toarray()[:, 0] if sparse.issparse(matrix) else matrix[:, 0]))


@dataclass(frozen=True, eq=False)
class LoadedBlock:
    ids: list[str]
    features: dict[str, list[DataMatrix]]
    labels: NDArray[np.bool_] | None = None
    fields: dict[str, list[str]] = field(default_factory=dict)
    titles: list[str] | None = None
    links: list[str] | None = None
    previews: list[Path | None] | None = None
    pairs: list[str] | None = None
    vectors: dict[str, DataMatrix] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    """What each modality was read from: image, text, audio, video, file (for a plug-in) or features."""
    numbers: RowNumbers = field(default_factory=lambda: np.empty(0, np.int64))
    """Each row's number in its file, from 0."""
    numbered: bool = False
    """Whether the ids are only the rows' numbers."""
    raw: dict[str, list[Path | str]] = field(default_factory=dict)
    """For a modality of raw media, each row's file or text; empty text where it has none."""
    extractors: Extractors = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    matches: dict[str, str] = field(default_factory=dict)
    """How each source's rows were matched to the others'."""
    samples: dict[str, str] = field(default_factory=dict)
    """A few ids from all over the block, each with its label as it is written."""
    origin: str = "The rows"
    """Names the block in errors."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(view.shape[1] for view in views) for name, views in self.features.items()}

    def present(self, modality: str) -> NDArray[np.bool_]:
        """Which rows have this modality: its features if it has any, or else its raw media or vectors."""
        found = [has_view(view) for view in self.features.get(modality, [])]
        if not found and modality in self.raw:
            found.append(np.array([bool(item) for item in self.raw[modality]], bool))
        if modality not in self.features and modality in self.vectors:
            found.append(has_view(self.vectors[modality]))
        return np.asarray(np.any(found, axis=0))

    def take(self, numbers: Sequence[int] | NDArray[np.integer[Any]]) -> "LoadedBlock":
        rows = np.arange(len(self))[np.asarray(numbers, np.int64)]

        def some(values: list[T]) -> list[T]:
            return [values[row] for row in rows.tolist()]

        lists = {name: getattr(self, name) for name in ("ids", "titles", "links", "previews", "pairs")}
        taken: dict[str, Any] = {name: values and some(values) for name, values in lists.items()}
        return replace(
            self,
            numbers=self.numbers[rows] if len(self.numbers) else self.numbers,
            features={name: [take_rows(v, rows) for v in views] for name, views in self.features.items()},
            labels=None if self.labels is None else self.labels[rows],
            fields={name: some(values) for name, values in self.fields.items()},
            vectors={name: take_rows(matrix, rows) for name, matrix in self.vectors.items()},
            raw={name: some(values) for name, values in self.raw.items()},
            **taken,
        )
