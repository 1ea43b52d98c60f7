"""What an owner should be told, in plain words, about the encoder that its data gave."""

from collections.abc import Iterator

import numpy as np

from hashfed.learning.model import Job
from hashfed.learning.report import TrainingReport
from hashfed.learning.validation import RARE


def cautions(job: Job, report: TrainingReport) -> Iterator[str]:
    counts = job.labels.sum(axis=0)
    if report.score is not None and report.chance is not None:
        # Luck alone lifts the score of the best epoch by about this much.
        luck = 2 * np.sqrt(report.chance * (1 - report.chance) / counts.sum())
        if report.score - report.chance < max(0.25 * min(report.chance, 1 - report.chance), luck):
            yield (
                f"The validation score, {report.score:.3f}, is near chance ({report.chance:.3f}), so "
                "searches will be close to random. Check that labels and features are in the same row order, "
                "and that the features can tell these classes apart."
            )
    if np.count_nonzero(counts) == 1:
        yield f"Every row is of class {job.classes[counts.argmax()]!r}, so everything will be coded as that."
    if rare := [job.classes[k] for k in np.flatnonzero((counts > 0) & (counts < RARE))]:
        more = f" and {len(rare) - 5:,} more" if len(rare) > 5 else ""
        yield (
            f"Some classes have fewer than {RARE} rows, too few to learn or check well: "
            f"{', '.join(rare[:5])}{more}. Label more of them."
        )
    if not job.multi_label and (several := np.count_nonzero(job.labels.sum(axis=1) > 1)):
        yield (
            f"{several:,} rows have several labels, but the code space expects one, so their classes share "
            "one probability. If that is usual, build the code space with labels_per_item above 1."
        )
