"""What training found out, for people and for programs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from hashfed.tables import printable

NAMES = "names"
"""The `model` of an owner that has no encoder, because its detail model gives the classes."""


@dataclass(frozen=True, kw_only=True)
class TrainingReport:
    """What a fit found. A class's score is the average precision of its probability on validation rows.

    Attributes:
        model: `mhn` or `cmtm`.
        epochs, losses: How many epochs trained, and the mean loss of each.
        score, chance: The mean over classes, and a random ranking's; None with too few rows to validate.
        by_class: The scores by modality, then class. Classes without validation rows are absent.
        view_gains: For CMTM, how far each modality's score falls without each of its views.
        alpha: For CMTM, each modality's weight for each class.
        penalties: For CMTM's recipe `paper`, the `lambda` and `gamma` that it chose.
        cohort: For a cohort's encoder, its `name`, `members`, `rows` and `classes`; and this member's
            `own_classes` and `own_score`, which it reaches alone on the same validation rows.
        rows, unlabelled: How many rows had a label, and how many had none.
        unlabelled_used: How many of those taught the encoder.
        kernel_weights: The weight of each modality's kernel classifier, if it has one, beside its network.
    """

    model: str
    epochs: int
    score: float | None = None
    chance: float | None = None
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    view_gains: dict[str, list[float]] = field(default_factory=dict)
    alpha: dict[str, dict[str, float]] = field(default_factory=dict)
    penalties: dict[str, float] = field(default_factory=dict)
    cohort: dict[str, Any] = field(default_factory=dict)
    rows: int = 0
    unlabelled: int = 0
    seconds: float = 0.0
    device: str = "cpu"
    unlabelled_used: int = 0
    kernel_weights: dict[str, float] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "TrainingReport":
        return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})

    def lines(self) -> list[str]:
        if self.model == NAMES:
            refined = f", refined by {self.rows:,} labels" if self.rows else ""
            return [
                f"The classes of {self.rows + self.unlabelled:,} rows come from the classes' names{refined}."
            ]
        others = f" ({self.unlabelled:,} unlabelled left out)" if self.unlabelled else ""
        if self.unlabelled_used:
            others = f" and {self.unlabelled_used:,} of {self.unlabelled:,} unlabelled"
        lines = [
            f"Trained {self.model.upper()} on {self.rows:,} rows{others}: "
            f"{self.epochs} epochs, {self.seconds:.1f} s on {self.device}."
        ]
        if self.score is not None:
            lines.append(f"Validation score {self.score:.3f}; chance is {self.chance:.3f}.")
        lines += self._cohort_lines() if self.cohort else []
        for modality, gains in self.view_gains.items():
            added = ", ".join(f"view {number} {gain:+.3f}" for number, gain in enumerate(gains, 1))
            lines.append(f"What each view of {modality} adds: {added}.")
        if len(self.alpha) > 1:
            for modality, alpha in self.alpha.items():
                weights = ", ".join(f"{name}: {weight:.2f}" for name, weight in alpha.items())
                lines.append(f"The weight α of {modality} in each class is {weights}.")
        if self.penalties:
            lines.append(f"Penalties: λ = {self.penalties['lambda']:g}, γ = {self.penalties['gamma']:g}.")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return [printable(line) for line in lines]

    def _cohort_lines(self) -> list[str]:
        facts, own = self.cohort, self.cohort["own_score"]
        scores = "This owner has too few validation rows or classes to compare it with its own encoder."
        if own is not None:
            scores = (
                f"On this owner's validation rows it scores {self.score:.3f}, and its own encoder {own:.3f}."
            )
        return [
            f"This is the encoder of cohort {facts['name']} ({', '.join(facts['members'])}). It learned "
            f"{facts['classes']} classes from {facts['rows']:,} rows; "
            f"this owner alone has {facts['own_classes']}.",
            scores,
        ]
