"""The `cohort` key of an owner's settings: a name, or a mapping with one."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hashfed.config.blocks import Name
from hashfed.config.loading import Section

LEAST_MEMBERS = 3
"""With two, each could subtract its own sums from the total and read the other's."""
MOST_MEMBERS = 100
_LEAST_ROUNDS = 4


class CohortConfig(Section):
    name: Name
    min_members: Annotated[int, Field(ge=LEAST_MEMBERS, le=MOST_MEMBERS)] = LEAST_MEMBERS
    partners: dict[Name, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] | None = None
    """The other members, each with the fingerprint of its key. Anybody admitted, if left out."""
    allow_changes: bool = False
    """Whether it may start again with other members, which shows the first sums of those who differ."""
    max_megabytes: Annotated[float, Field(gt=0)] = 500
    rounds: Annotated[int, Field(ge=_LEAST_ROUNDS, le=10_000)] = 120
    """The most rounds of gradients. This key and the next two must be the same at every member."""
    width: Annotated[int, Field(ge=1, le=4096)] = 192
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, dict) and "strategy" in value and "strategy" not in cls.model_fields:
            raise ValueError(
                "a Flower strategy sends model weights to the coordinator, and a live owner never lets "
                "those leave. Only `hashfed simulate` takes `strategy`. Remove it, and the cohort trains "
                "by masked sums"
            )
        return value if isinstance(value, dict | cls) else {"name": value}


Option = Annotated[int | float | bool | str, Field(union_mode="left_to_right")]
STRATEGY_KEYS = ("options", "local_epochs", "fraction", "learning_rate", "batch_size", "temperature")


class SimulatedCohort(CohortConfig):
    """With a `strategy`, the members train by turns of SGD and send model weights."""

    rounds: Annotated[int, Field(ge=1, le=10_000)] = 120
    strategy: Annotated[str, Field(min_length=1)] | None = None
    options: dict[str, Option] = Field(default_factory=dict)
    """The strategy's own arguments."""
    local_epochs: Annotated[int, Field(ge=1, le=1_000)] = 1
    fraction: Annotated[float, Field(gt=0, le=1)] = 1
    learning_rate: Annotated[float, Field(gt=0)] = 0.3
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 128
    temperature: Annotated[float, Field(gt=0)] = 1
    """Divides the class scores."""

    @model_validator(mode="after")
    def _has_a_strategy_for_its_keys(self) -> Self:
        if not self.strategy:
            if keys := [key for key in STRATEGY_KEYS if key in self.model_fields_set]:
                raise ValueError(f"`{keys[0]}` is a setting of a strategy. Add `strategy`, or remove it")
            if self.rounds < _LEAST_ROUNDS:
                raise ValueError(f"masked sums need at least {_LEAST_ROUNDS} rounds. Raise `rounds`")
        return self
