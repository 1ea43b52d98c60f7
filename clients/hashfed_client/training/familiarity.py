"""Whether a query resembles any training row. An encoder gives some class to anything, however strange."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse

from hashfed.data.rows import has_view
from hashfed.storage import Arrays, Format

_FORMAT = Format("sample of training rows", 1)
_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES = 512, 10, 2**20


def sample_file(encoder: Path) -> Path:
    return encoder.with_suffix(".rows.safetensors")


def save_sample(file: Path, features: Mapping[str, list[Any]]) -> None:
    """Of each modality's first view: the columns in use if it is sparse, or else some rows and a distance."""
    arrays: Arrays = {}
    for modality, (view, *_) in features.items():
        present = np.flatnonzero(has_view(view))
        if sparse.issparse(view):
            arrays[f"{modality}/used"] = (
                np.bincount(view[present].tocsr().indices, minlength=view.shape[1]) > 0
            )
        elif (count := min(len(present), _MOST_ROWS, _MOST_VALUES // view.shape[1])) >= _LEAST_ROWS:
            rows = np.asarray(view[present[np.arange(count) * len(present) // count]], float)
            scale = rows.std(axis=0) + 0.5 * rows.std(axis=0).mean() + 1e-12
            apart = scipy.spatial.distance.cdist(rows / scale, rows / scale)
            nearest = np.quantile(np.where(apart > 0, apart, apart.max()).min(axis=1), 0.99)
            # Halfway from the loneliest rows' nearest neighbours to where unrelated rows lie.
            reach = max(1.1 * nearest, (nearest + np.median(apart)) / 2)
            found = {"rows": (rows / scale).astype(np.float32), "scale": scale, "reach": np.array([reach])}
            arrays |= {f"{modality}/{name}": array for name, array in found.items()}
    _FORMAT.save(file, {}, arrays)


def unfamiliar(file: Path, features: Mapping[str, list[Any]]) -> NDArray[np.bool_]:
    """For each query, whether none of its modalities is near a training row. Without the file, none is."""
    arrays, verdicts = _FORMAT.load(file)[1] if file.exists() else {}, []
    for modality, (view, *_) in features.items():
        rows = view.toarray() if sparse.issparse(view) else np.asarray(view, float)
        if f"{modality}/used" in arrays:
            verdicts.append(~(rows[:, arrays[f"{modality}/used"]] != 0).any(axis=1))
        elif f"{modality}/rows" in arrays:
            apart = scipy.spatial.distance.cdist(
                rows / arrays[f"{modality}/scale"], arrays[f"{modality}/rows"]
            )
            verdicts.append(apart.min(axis=1) > arrays[f"{modality}/reach"])
        else:
            verdicts.append(np.zeros(len(rows), bool))
    return np.asarray(np.all(verdicts, axis=0))
