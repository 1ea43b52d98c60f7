"""One member's training of the cohort's encoder, and a report that sets it beside the member's own."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from hashfed.errors import HashfedError
from hashfed.learning.cohort.fitting import CohortFit, MemberSettings
from hashfed.learning.cohort.statistics import held_out
from hashfed.learning.cohort.sums import Exchange
from hashfed.learning.encoder import Encoder, assembled
from hashfed.learning.matrices import all_views, as_features
from hashfed.learning.mhn import MhnModel
from hashfed.learning.model import Modalities
from hashfed.learning.report import TrainingReport
from hashfed.learning.validation import assess, summary
from hashfed.space.labels import Labels
from hashfed.storage import Indices

MOST_MESSAGE_BYTES = 32 * 10**6


class TooLargeError(HashfedError):
    """Training would send more than is allowed."""


@dataclass(frozen=True)
class CohortResult:
    setting: MemberSettings
    features: Modalities
    labels: Labels
    model: MhnModel
    report: TrainingReport
    validation: Mapping[str, Indices]
    """For each modality, this member's rows that the report's scores come from."""

    def encoder(self, name: str, members: Sequence[str], own_score: float | None = None) -> Encoder:
        facts = {"name": name, "members": list(members), "own_score": own_score}
        report = replace(self.report, cohort=self.report.cohort | facts)
        return assembled(self.setting.space, self.model, report, self.features, self.setting.device)

    def score_alone(self, untrained: Callable[[], Encoder]) -> float | None:
        """The score of the member's own recipe on the same validation rows, which it must not train on."""
        labels = self.labels.copy()
        for rows in self.validation.values():
            labels[rows] = False
        if self.report.score is None or not labels.any():
            return None
        own, classes = untrained().fit(self.features, labels), self.setting.space.classes
        assessments = {}
        for name, rows in self.validation.items():
            probabilities = own.probabilities({name: [view[rows] for view in self.features[name]]})
            assessments[name] = assess(probabilities, self.labels[rows], classes)
        return cast(float | None, summary(assessments)["score"])


def learn(
    features: Any, labels: Labels, setting: MemberSettings, most_bytes: float = np.inf
) -> Exchange[CohortResult]:
    """An MHN for each modality, on its concatenated views. `labels` is the label matrix (n, c)."""
    start, checked = time.perf_counter(), dict(sorted(as_features(features).items()))
    spared = held_out(all_views(checked), setting.seed)
    fits = {name: CohortFit(setting, views, labels, spared) for name, views in checked.items()}
    for name, fit in fits.items():
        yield from fit.count()
        if not fit.all_rows:
            raise HashfedError(f"No member has a labelled row of {name!r}. Label some, or leave it out.")
    _check_sizes([size for fit in fits.values() for size in fit.message_sizes()], most_bytes)
    mhns, scored, histories = {}, {}, {}
    for name, fit in fits.items():
        mhns[name], scored[name], histories[name] = yield from fit.run(name)
    model = MhnModel(mhns)
    yield from setting.sums.confirm(model.state()[1])
    scored = {name: assessment for name, assessment in scored.items() if assessment.score is not None}
    losses, rows = max(histories.values(), key=len), int(labels.any(axis=1).sum())
    report = TrainingReport(
        model="mhn",
        epochs=len(losses),
        **summary(scored),
        losses=losses,
        rows=rows,
        unlabelled=len(labels) - rows,
        seconds=time.perf_counter() - start,
        device=str(setting.device),
        cohort={
            "rows": max(fit.all_rows for fit in fits.values()),
            "classes": int(np.count_nonzero(sum(fit.class_rows for fit in fits.values()))),
            "own_classes": int(labels.any(axis=0).sum()),
        },
    )
    validation = {name: fits[name].validation for name in scored}
    return CohortResult(setting, checked, labels, model, report, validation)


def _check_sizes(sizes: list[int], most_bytes: float) -> None:
    fewer = "have all members lower cohort.width or give fewer columns"
    if max(sizes) > MOST_MESSAGE_BYTES:
        raise TooLargeError(
            f"One round would send {max(sizes) / 1e6:,.0f} MB, and the most is "
            f"{MOST_MESSAGE_BYTES / 1e6:.0f} MB. To go on, {fewer}."
        )
    if sum(sizes) > most_bytes:
        raise TooLargeError(
            f"The gradients would come to {sum(sizes) / 1e6:,.1f} MB, but cohort.max_megabytes is "
            f"{most_bytes / 1e6:,g}. Raise it, or {fewer}."
        )
