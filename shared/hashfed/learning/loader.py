"""Scaled rows as tensors on the device: kept there if they fit, streamed if they do not."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse

from hashfed.learning.matrices import chunks
from hashfed.learning.model import View
from hashfed.learning.scaling import Scaling, scaled
from hashfed.space.labels import Labels
from hashfed.storage import Indices

HOST_BYTES = 2**28
"""The most scaled rows that the host holds at once."""
Batch = tuple[list[torch.Tensor], torch.Tensor]
"""One tensor a view, and float labels (n, c)."""


class _SparseRows:
    """A CSR matrix on the device. Row boundaries stay on the host, so a slice never waits for the device."""

    def __init__(self, matrix: View, device: torch.device) -> None:
        self._starts, self._width = matrix.indptr, matrix.shape[1]
        self._places = torch.from_numpy(np.array(matrix.tocoo().coords, np.int64)).to(device)
        self._values = torch.from_numpy(matrix.data).to(device)

    def __getitem__(self, rows: slice) -> torch.Tensor:
        start, stop, _ = rows.indices(len(self._starts) - 1)
        entries = slice(self._starts[start], self._starts[stop])
        places = self._places[:, entries].clone()
        places[0] -= start
        shape = (stop - start, self._width)
        batch = torch.sparse_coo_tensor(
            places, self._values[entries], shape, is_coalesced=True, check_invariants=False
        )
        # A GPU multiplies one dense batch faster than a sparse one, and in bf16.
        return batch if batch.is_cpu else batch.to_dense()


def as_inputs(views: Sequence[View], scalings: Sequence[Scaling], device: torch.device) -> list[torch.Tensor]:
    """One batch for a network. On a CPU sparse rows become a COO tensor; `x @ weights` takes either."""
    return [
        _SparseRows(rows, device)[:] if sparse.issparse(rows) else torch.from_numpy(rows).to(device)
        for rows in scaled(views, scalings)
    ]


def batch_slices(rows: int, size: int) -> list[slice]:
    """A last row that would stand alone joins the batch before: batch normalisation cannot take one row."""
    starts = range(0, rows - (rows > 1 and size > 1), size)
    return [slice(start, stop) for start, stop in pairwise([*starts, rows])]


class Loader:
    """The given rows of some views, with their labels."""

    def __init__(
        self,
        views: Sequence[View],
        scalings: Sequence[Scaling],
        labels: Labels,
        rows: Indices,
        device: torch.device,
    ) -> None:
        self.rows, self.device = rows, device
        self._views, self._scalings, self._labels = views, scalings, labels
        spread = rows[:: max(1, len(rows) // 64)]
        sample = scaled([view[spread] for view in views], scalings)
        sparse_bytes = sum(20 * v.nnz / max(1, v.shape[0]) for v in sample if sparse.issparse(v))
        columns = sum(v.shape[1] for v in sample if not sparse.issparse(v))
        row_bytes = sparse_bytes + 4 * (columns + labels.shape[1])
        room = torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else HOST_BYTES
        self._block_rows = max(1, int(HOST_BYTES / 4 / row_bytes))
        # Sparse views stay on the host, however much room the device has.
        fits = len(rows) * row_bytes <= room and len(rows) * sparse_bytes <= HOST_BYTES
        self._resident = self._load(rows) if fits else None

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, shuffle: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass over the rows, in order or shuffled. Streaming changes no batch."""
        order = np.arange(len(self)) if shuffle is None else shuffle.permutation(len(self))
        if self._resident is not None:
            yield from self._cut(self._resident, order, size)
            return
        step = size * max(1, self._block_rows // size)
        for block in batch_slices(len(self), step):
            # A memory-mapped file is read front to back.
            rows, places = np.unique(self.rows[order[block]], return_inverse=True)
            yield from self._cut(self._load(rows), places, size)

    def _load(self, rows: Indices) -> list[View]:
        """Dense views and, last, the labels on the device; sparse views on the host."""
        loaded = []
        for view, scaling in zip(self._views, self._scalings, strict=True):
            parts = list(chunks(max(1, len(rows)), [view]))
            if scaling.mean is None:
                loaded.append(sparse.vstack([scaling.apply(view[rows[part]]) for part in parts], "csr"))
                continue
            loaded.append(torch.empty(len(rows), view.shape[1], device=self.device))
            for part in parts:
                loaded[-1][part] = torch.from_numpy(scaling.apply(view[rows[part]]))
        return [*loaded, torch.from_numpy(self._labels[rows]).to(self.device).float()]

    def _cut(self, loaded: list[View], order: Indices, size: int) -> Iterator[Batch]:
        picks = torch.from_numpy(order).to(self.device)
        sources = [_SparseRows(m[order], self.device) if sparse.issparse(m) else m for m in loaded]
        for part in batch_slices(len(order), size):
            *inputs, labels = (
                s[part] if isinstance(s, _SparseRows) else s.index_select(0, picks[part]) for s in sources
            )
            yield inputs, labels
