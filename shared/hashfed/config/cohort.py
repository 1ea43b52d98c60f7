"""The `cohort` key of an owner's settings: a name, or a mapping with one."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from hashfed.config.blocks import Name
from hashfed.config.loading import Section

LEAST_MEMBERS = 3
"""With two, each could subtract its own sums from the total and read the other's."""
MOST_MEMBERS = 100


class CohortConfig(Section):
    name: Name
    min_members: Annotated[int, Field(ge=LEAST_MEMBERS, le=MOST_MEMBERS)] = LEAST_MEMBERS
    partners: dict[Name, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] | None = None
    """The other members, each with the fingerprint of its key. Anybody admitted, if left out."""
    allow_changes: bool = False
    """Whether it may start again with other members, which shows the first sums of those who differ."""
    max_megabytes: Annotated[float, Field(gt=0)] = 500
    rounds: Annotated[int, Field(ge=4, le=10_000)] = 120
    """The most rounds of gradients. This key and the next two must be the same at every member."""
    width: Annotated[int, Field(ge=1, le=4096)] = 192
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"name": value}
