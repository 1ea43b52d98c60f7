"""The published training: block coordinate descent, with λ and γ from the paper's grid."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.cmtm.data import CmtmData, CmtmFit
from hashfed.learning.cmtm.descent import BlockDescent, DescentView, Penalties
from hashfed.learning.cmtm.factors import Factors
from hashfed.learning.loop import History, set_weights, weights_of
from hashfed.learning.matrices import chunks
from hashfed.learning.model import View, nest, unnest
from hashfed.learning.scaling import Scaling
from hashfed.storage import Indices

FACTOR_PENALTIES = (1e-3, 1e-2, 1e-1)
LINEAR_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)
_GRID = [Penalties(factors, linear) for factors in FACTOR_PENALTIES for linear in LINEAR_PENALTIES]
_MOST_SWEEPS = 200
_TOLERANCE = 1e-3
_MOST_VALUES = 2**30
_VANISHED = 1e-4


@dataclass
class _SearchState:
    """How far the search has come. After the grid's points comes one more: the best again, on every row."""

    point: int = 0
    objectives: list[float] = field(default_factory=list)
    best: int = _GRID.index(Penalties(1e-2, 1e-2))
    error: float | None = None


class _Parameters(nn.Module):
    alpha: Tensor

    def __init__(self, factors: Sequence[Factors], classes: int) -> None:
        super().__init__()
        self.factors = nn.ModuleList(factors)
        self.register_buffer("alpha", torch.full((len(factors), classes), 1 / len(factors)))


class PaperFit:
    """Each point of the grid starts from a less penalised neighbour: a factor at zero would stay there."""

    def __init__(self, data: CmtmData) -> None:
        self._data, job = data, data.job
        values = sum(
            3 * (view != 0).sum() if scaling.mean is None else len(data.rows) * view.shape[1]
            for part in data.modalities
            for view, scaling in zip(part.views, part.scalings, strict=True)
        )
        if values > _MOST_VALUES:
            raise HashfedError(
                f"features: CMTM's recipe paper holds all rows in memory, which takes {values / 2**28:.1f} "
                f"GiB; its limit is {_MOST_VALUES // 2**28} GiB. Use the recipe fast, which streams them."
            )
        self._factors = [Factors(m.columns, len(job.space.classes), data.rank) for m in data.modalities]
        self._parameters = _Parameters(self._factors, len(job.space.classes)).to(job.device)
        self._parameters.requires_grad_(False)
        first = weights_of(self._parameters)
        start = nest("latest", first) | nest("best", first) | nest("branch", first)
        header, self._kept = job.checkpoint.load() or ({}, start)
        self._state = _SearchState(**header)
        self._recall("latest")

    def run(self) -> CmtmFit:
        data, state = self._data, self._state
        if len(data.validation) and state.point < len(_GRID):
            self._search()
        latest = weights_of(self._parameters) if state.point == len(_GRID) and state.objectives else None
        self._recall("best")
        # Validation rows can speak for the model only until it has trained on them.
        alpha = data.restricted(self._parameters.alpha)
        validated = data.validate(self._factors, alpha) if len(data.validation) else None
        if latest is not None:
            set_weights(self._parameters, latest)
        state.point, penalties = len(_GRID), _GRID[state.best]
        self._descend(self._load(data.rows), penalties)
        alpha = data.restricted(self._parameters.alpha)
        validated = validated or data.validate(self._factors, alpha)
        chosen = {"lambda": penalties.factors, "gamma": penalties.linear}
        history = History(len(state.objectives), losses=state.objectives)
        return replace(validated, alpha=alpha, history=history, penalties=chosen)

    def _search(self) -> None:
        state = self._state
        training, checks = self._load(self._data.train), self._load(self._data.validation)
        while state.point < len(_GRID):
            self._descend(training, _GRID[state.point])
            error = BlockDescent(self._factors, self._parameters.alpha, *checks, _GRID[state.point]).loss()
            if state.error is None or error < state.error:
                state.best, state.error = state.point, error
                self._keep("best")
            if state.point % len(LINEAR_PENALTIES) == 0:
                self._keep("branch")
            state.point, state.objectives = state.point + 1, []
            # Once U is zero, every larger γ gives this same model.
            if max(float(u.abs().max()) for factors in self._factors for u in factors.u) < _VANISHED:
                state.point += -state.point % len(LINEAR_PENALTIES)
            if state.point % len(LINEAR_PENALTIES) == 0:
                self._recall("branch")

    def _descend(self, rows: tuple[list[list[DescentView]], Tensor, Tensor], penalties: Penalties) -> None:
        job, state = self._data.job, self._state
        most, objectives = job.training.epochs or _MOST_SWEEPS, state.objectives
        while len(objectives) < most and not _settled(objectives):
            descent = BlockDescent(self._factors, self._parameters.alpha, *rows, penalties)
            for _ in descent.sweep():
                job.progress((state.point + len(objectives) / most) / (len(_GRID) + 1))
            objectives.append(descent.objective())
            if job.checkpoint.due():
                self._keep("latest")
                job.checkpoint.save(asdict(state), self._kept)

    def _load(self, rows: Indices) -> tuple[list[list[DescentView]], Tensor, Tensor]:
        data, device = self._data, self._data.job.device
        views = [
            [_view(view, scaling, rows, device) for view, scaling in zip(m.views, m.scalings, strict=True)]
            for m in data.modalities
        ]
        present, targets = torch.from_numpy(data.present[:, rows]), torch.from_numpy(data.job.labels[rows])
        return views, present.float().to(device), targets.float().to(device)

    def _keep(self, name: str) -> None:
        self._kept |= nest(name, weights_of(self._parameters))

    def _recall(self, name: str) -> None:
        set_weights(self._parameters, unnest(name, self._kept))


def _settled(objectives: Sequence[float]) -> bool:
    """Judged over three sweeps, since the first ones may creep away from a saddle."""
    return len(objectives) > 3 and objectives[-4] - objectives[-1] <= 3 * _TOLERANCE * objectives[-1]


def _view(view: View, scaling: Scaling, rows: Indices, device: torch.device) -> DescentView:
    pieces = [scaling.apply(view[rows[part]]) for part in chunks(len(rows), [view])]
    if not sparse.issparse(pieces[0]):
        return DescentView.of(torch.from_numpy(np.concatenate(pieces)).to(device))
    csr = sparse.vstack(pieces, "csr")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        starts, columns, values = map(torch.from_numpy, (csr.indptr, csr.indices, csr.data))
        matrix = torch.sparse_csr_tensor(starts, columns, values, csr.shape, check_invariants=False)
        return DescentView.of(matrix.to(device))
