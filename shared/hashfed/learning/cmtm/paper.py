"""The published training: block coordinate descent, with λ and γ from the paper's grid."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.cmtm.descent import Descent, Penalties, View
from hashfed.learning.cmtm.factors import Factors
from hashfed.learning.cmtm.study import Study, Trained
from hashfed.learning.loop import set_weights, weights_of
from hashfed.learning.matrices import chunks
from hashfed.learning.model import Matrix, Rows, nest, unnest
from hashfed.learning.scaling import Scaling

FACTOR_PENALTIES = (1e-3, 1e-2, 1e-1)
LINEAR_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)
_GRID = [Penalties(factors, linear) for factors in FACTOR_PENALTIES for linear in LINEAR_PENALTIES]
_MOST_SWEEPS = 200
_TOLERANCE = 1e-3
_MOST_VALUES = 2**30
_VANISHED = 1e-4


@dataclass
class _Place:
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

    def __init__(self, study: Study) -> None:
        self._study, job = study, study.job
        widths = [[view.shape[1] for view in views] for views in job.features.values()]
        values = sum(
            3 * (view != 0).sum() if scaling.mean is None else len(study.rows) * view.shape[1]
            for part in study.modalities
            for view, scaling in zip(part.views, part.scalings, strict=True)
        )
        if values > _MOST_VALUES:
            raise HashfedError(
                f"features: CMTM's recipe paper holds all rows in memory, which takes {values / 2**28:.1f} "
                f"GiB; its limit is {_MOST_VALUES // 2**28} GiB. Use the recipe fast, which streams them."
            )
        self._factors = [Factors(columns, len(job.classes), study.rank) for columns in widths]
        self._parameters = _Parameters(self._factors, len(job.classes)).requires_grad_(False).to(job.device)
        first = weights_of(self._parameters)
        start = nest("latest", first) | nest("best", first) | nest("branch", first)
        header, self._kept = job.checkpoint.load() or ({}, start)
        self._place = _Place(**header)
        self._recall("latest")

    def run(self) -> Trained:
        study, place = self._study, self._place
        if len(study.validation) and place.point < len(_GRID):
            self._search()
        latest = weights_of(self._parameters) if place.point == len(_GRID) and place.objectives else None
        self._recall("best")
        # Validation rows can speak for the model only until it has trained on them.
        alpha = study.trusted(self._parameters.alpha)
        findings = study.examine(self._factors, alpha) if len(study.validation) else None
        if latest is not None:
            set_weights(self._parameters, latest)
        place.point, penalties = len(_GRID), _GRID[place.best]
        self._descend(self._load(study.rows), penalties)
        alpha = study.trusted(self._parameters.alpha)
        findings = findings or study.examine(self._factors, alpha)
        chosen = {"lambda": penalties.factors, "gamma": penalties.linear}
        return Trained(self._factors, alpha, findings, place.objectives, len(place.objectives), chosen)

    def _search(self) -> None:
        place = self._place
        data, checks = self._load(self._study.train), self._load(self._study.validation)
        while place.point < len(_GRID):
            self._descend(data, _GRID[place.point])
            error = Descent(self._factors, self._parameters.alpha, *checks, _GRID[place.point]).loss()
            if place.error is None or error < place.error:
                place.best, place.error = place.point, error
                self._keep("best")
            if place.point % len(LINEAR_PENALTIES) == 0:
                self._keep("branch")
            place.point, place.objectives = place.point + 1, []
            # Once U is zero, every larger γ gives this same model.
            if max(float(u.abs().max()) for factors in self._factors for u in factors.u) < _VANISHED:
                place.point += -place.point % len(LINEAR_PENALTIES)
            if place.point % len(LINEAR_PENALTIES) == 0:
                self._recall("branch")

    def _descend(self, data: tuple[list[list[View]], Tensor, Tensor], penalties: Penalties) -> None:
        job, place = self._study.job, self._place
        most, objectives = job.training.epochs or _MOST_SWEEPS, place.objectives
        while len(objectives) < most and not _settled(objectives):
            descent = Descent(self._factors, self._parameters.alpha, *data, penalties)
            for _ in descent.sweep():
                job.progress((place.point + len(objectives) / most) / (len(_GRID) + 1))
            objectives.append(descent.objective())
            if job.checkpoint.due():
                self._keep("latest")
                job.checkpoint.save(asdict(place), self._kept)

    def _load(self, rows: Rows) -> tuple[list[list[View]], Tensor, Tensor]:
        study, device = self._study, self._study.job.device
        views = [
            [_view(view, scaling, rows, device) for view, scaling in zip(m.views, m.scalings, strict=True)]
            for m in study.modalities
        ]
        present, targets = torch.from_numpy(study.present[:, rows]), torch.from_numpy(study.job.labels[rows])
        return views, present.float().to(device), targets.float().to(device)

    def _keep(self, name: str) -> None:
        self._kept |= nest(name, weights_of(self._parameters))

    def _recall(self, name: str) -> None:
        set_weights(self._parameters, unnest(name, self._kept))


def _settled(objectives: Sequence[float]) -> bool:
    """Judged over three sweeps, since the first ones may creep away from a saddle."""
    return len(objectives) > 3 and objectives[-4] - objectives[-1] <= 3 * _TOLERANCE * objectives[-1]


def _view(view: Matrix, scaling: Scaling, rows: Rows, device: torch.device) -> View:
    pieces = [scaling.apply(view[rows[part]]) for part in chunks(len(rows), [view])]
    if not sparse.issparse(pieces[0]):
        return View.of(torch.from_numpy(np.concatenate(pieces)).to(device))
    csr = sparse.vstack(pieces, "csr")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        starts, columns, values = map(torch.from_numpy, (csr.indptr, csr.indices, csr.data))
        matrix = torch.sparse_csr_tensor(starts, columns, values, csr.shape, check_invariants=False)
        return View.of(matrix.to(device))
