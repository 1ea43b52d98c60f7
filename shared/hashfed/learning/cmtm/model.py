"""A trained CMTM, as `Encoder` trains, applies and stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hashfed.learning.calibration import Calibration
from hashfed.learning.cmtm.branches import Branches
from hashfed.learning.cmtm.data import CmtmData
from hashfed.learning.cmtm.factors import Factors, combine
from hashfed.learning.cmtm.layered import fit_layered
from hashfed.learning.cmtm.paper import PaperFit
from hashfed.learning.loader import as_inputs
from hashfed.learning.loop import set_weights, weights_of
from hashfed.learning.matrices import modalities_present
from hashfed.learning.modality import Trial
from hashfed.learning.model import Job, Modalities, View, nest, unnest
from hashfed.learning.report import TrainingReport
from hashfed.learning.scaling import Scaling, restore_scalings, scaling_arrays
from hashfed.learning.tuning import width_for
from hashfed.space.labels import Labels
from hashfed.storage import Arrays

_HARM = 0.03
"""A smaller loss from one view may well be luck."""


@dataclass(frozen=True)
class _ModalityModel:
    """All that one modality needs to answer alone, and its weight (c,) beside the others."""

    scalings: Sequence[Scaling]
    network: nn.Module
    calibration: Calibration
    alpha: Tensor

    def scores(self, views: Sequence[View]) -> Tensor:
        scores: Tensor = self.network(as_inputs(views, self.scalings, self.alpha.device))
        return scores

    def arrays(self) -> Arrays:
        arrays = nest("network", weights_of(self.network)) | nest("calibration", vars(self.calibration))
        return arrays | scaling_arrays(self.scalings) | {"alpha": self.alpha.cpu().numpy()}


@dataclass(frozen=True)
class CmtmModel:
    parts: Mapping[str, _ModalityModel]
    together: Calibration
    rank: int
    width: int | None
    """Of the learned layers; None for the published model, which has none."""

    @property
    def held(self) -> Labels:
        return self.together.held.copy()

    def probabilities(self, features: Modalities) -> Tensor:
        """Several modalities are combined by eq. 5. A row with one gets just what that gives alone."""
        parts = [self.parts[name] for name in features]
        scores = torch.stack([self.parts[name].scores(views) for name, views in features.items()])
        if len(parts) == 1:
            return parts[0].calibration(scores[0])
        present = torch.from_numpy(modalities_present(features)).to(scores)
        result = self.together(combine(scores, torch.stack([part.alpha for part in parts]), present))
        for part, own, lone in zip(parts, scores, present == present.sum(dim=0), strict=True):
            result = torch.where(lone[:, None], part.calibration(own), result)
        return result

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = nest("together", vars(self.together))
        for number, part in enumerate(self.parts.values()):
            arrays |= nest(str(number), part.arrays())
        views = [[name, len(part.scalings)] for name, part in self.parts.items()]
        return {"views": views, "rank": self.rank, "width": self.width}, arrays


def restore_cmtm(header: Mapping[str, Any], arrays: Arrays, device: torch.device) -> CmtmModel:
    """The model that `CmtmModel.state` described."""
    parts, rank, width = {}, header["rank"], header["width"]
    for number, (name, views) in enumerate(header["views"]):
        own = unnest(str(number), arrays)
        scalings = restore_scalings(own, views)
        alpha = torch.tensor(own["alpha"], device=device)
        shape = [len(scaling.scale) for scaling in scalings], len(alpha), rank
        network = Factors(*shape) if width is None else Branches(*shape, width)
        set_weights(network, unnest("network", own))
        calibration = Calibration(**unnest("calibration", own))
        parts[name] = _ModalityModel(scalings, network.to(device).eval(), calibration, alpha)
    return CmtmModel(parts, Calibration(**unnest("together", arrays)), rank, width)


def fit_cmtm(job: Job, paper: bool) -> tuple[CmtmModel, TrainingReport, dict[str, Trial]]:
    data = CmtmData(job)
    trained = PaperFit(data).run() if paper else fit_layered(data)
    trials = dict(zip(job.features, trained.trials, strict=True))
    gains = {name: own for name, own in zip(job.features, trained.view_gains, strict=True) if own}
    fitted = zip(job.features, trained.trials, trained.networks, trained.alpha, strict=True)
    parts = {
        name: _ModalityModel(t.scalings, network, t.calibration, alpha) for name, t, network, alpha in fitted
    }
    report = TrainingReport(
        model="cmtm",
        epochs=trained.history.epochs,
        losses=trained.history.losses,
        warnings=[
            f"View {number} of {name!r} lowers the validation score by {-gain:.3f}. Try leaving it out."
            for name, own in gains.items()
            for number, gain in enumerate(own, 1)
            if gain < -_HARM
        ],
        view_gains=gains,
        alpha={k: dict(zip(job.space.classes, p.alpha.tolist(), strict=True)) for k, p in parts.items()},
        penalties=trained.penalties,
    )
    width = None if paper else width_for("fast", job.labels, job.training)
    return CmtmModel(parts, trained.together, data.rank, width), report, trials
