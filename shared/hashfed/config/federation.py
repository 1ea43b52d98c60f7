"""`federation.yaml`: a code space and its owners, for a simulation."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hashfed.config.blocks import Name
from hashfed.config.loading import Section
from hashfed.config.owner import OwnerConfig
from hashfed.config.space import SpaceConfig

_MOST_PARTS = 200


class Split(Section):
    """Turns one entry into several owners, NAME-1 to NAME-N, who each get a part of its rows."""

    owners: Annotated[int, Field(ge=1, le=_MOST_PARTS)]
    by: Literal["even", "dirichlet", "classes"] = "even"
    alpha: Annotated[float, Field(gt=0)] = 0.5
    """The Dirichlet parameter: the smaller, the more the owners' classes differ."""


class SimulatedOwner(OwnerConfig):
    name: Name
    split: Split | None = None

    @property
    def names(self) -> list[str]:
        """The owners that this entry stands for."""
        if self.split is None:
            return [self.name]
        return [f"{self.name}-{number + 1}" for number in range(self.split.owners)]

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        if self.train is None or self.train.labels is None:
            raise ValueError("a simulated owner learns from labelled rows. Give it `train`, with `labels`")
        if self.names[0].lower() == "coordinator":
            raise ValueError(f"the name {self.name!r} is reserved. Choose another")
        if len(self.names[-1]) > 63:
            raise ValueError("the name leaves no room for the numbers that `split` adds. Shorten it")
        return self


class FederationConfig(SpaceConfig):
    name: Annotated[str, Field(min_length=1, max_length=63)] = "hashfed"
    owners: Annotated[tuple[SimulatedOwner, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _has_distinct_owners(self) -> Self:
        # Each owner gets a folder, and some file systems ignore case.
        [(name, count)] = Counter(n.lower() for owner in self.owners for n in owner.names).most_common(1)
        if count > 1:
            raise ValueError(f"owners: {count} of them are named {name!r}. Give each its own name")
        return self
