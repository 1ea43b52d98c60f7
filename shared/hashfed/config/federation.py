"""`federation.yaml`: a code space and its owners, for a simulation."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from hashfed.config.blocks import Name, Source
from hashfed.config.cohort import SimulatedCohort
from hashfed.config.loading import Section
from hashfed.config.owner import OwnerConfig
from hashfed.config.space import SpaceConfig

MOST_PARTS = 10_000
BaselineName = Literal["alone", "pooled", "cca-itq", "dcmh", "csq"]
Way = Literal["even", "dirichlet", "classes", "sizes", "column"]


class Split(Section):
    """Turns one entry into several owners, NAME-1 to NAME-N, who each get a part of its rows."""

    owners: Annotated[int, Field(ge=1, le=MOST_PARTS)] | None = None
    """Under `by: column` it may be left out, for one owner for each value."""
    by: Way = "even"
    alpha: Annotated[float, Field(gt=0)] = 0.5
    """The Dirichlet parameter: the smaller, the more the owners' classes or sizes differ."""
    min_rows: NonNegativeInt | None = None
    """Dirichlet shares are drawn again until every owner has this many rows."""
    column: Source | None = None

    @model_validator(mode="after")
    def _says_how(self) -> Self:
        if self.by == "column" and not self.column:
            raise ValueError("`by: column` needs `column`. Add it, as in `column: clips.csv:speaker`")
        if self.column and "by" not in self.model_fields_set:
            raise ValueError("`column` needs `by: column`. Add that")
        if self.by != "column" and not self.owners:
            raise ValueError("`owners` is missing. Say how many there are")
        return self


class Baseline(Section):
    name: BaselineName
    options: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        given = value if isinstance(value, dict) else {"name": value}
        return {key: str(one).lower() if key == "name" else one for key, one in given.items()}


class SimulatedOwner(OwnerConfig):
    name: Name
    cohort: SimulatedCohort | None = None
    split: Split | None = None
    label_share: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of the labelled training rows that keep their labels."""
    label_noise: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of those that get a wrong class."""
    missing_modalities: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of the training rows that lose one of their modalities."""

    @property
    def names(self) -> list[str]:
        """The owners that this entry stands for, unless a column's values name them."""
        if not (self.split and self.split.owners):
            return [self.name]
        return [f"{self.name}-{number + 1}" for number in range(self.split.owners)]

    @property
    def is_degraded(self) -> bool:
        return bool(self.label_share < 1 or self.label_noise or self.missing_modalities)

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        if not (self.detail or (self.train and self.train.features and self.train.labels)):
            raise ValueError(
                "nothing can give its rows their codes. Give it `train`, with `features` and `labels`, or "
                "set `detail`"
            )
        if self.missing_modalities and len(self.train.features if self.train else ()) < 2:
            raise ValueError(
                "`missing_modalities` needs two or more modalities under train.features. Add one, or "
                "remove it"
            )
        if not (self.has_items or self.queries):
            raise ValueError("it has no rows. Give it `train`, `items` or `queries`")
        if self.names[0].lower() == "coordinator":
            raise ValueError(f"the name {self.name!r} is reserved. Choose another")
        if len(self.names[-1]) > 63:
            raise ValueError("the name leaves no room for the numbers that `split` adds. Shorten it")
        return self


class Experiment(Section):
    """The keys that make several runs of one file."""

    methods: dict[str, dict[str, Any] | None] = Field(default_factory=dict, exclude=True)
    """Each method's name, and the keys that it changes."""
    sweep: dict[str, list[str | None] | str] = Field(default_factory=dict, exclude=True)
    """What `--set` would give."""


class FederationConfig(Experiment, SpaceConfig):
    name: Annotated[str, Field(min_length=1, max_length=63)] = "hashfed"
    match: Literal["class", "content", "both"] | None = None
    """If left out, `both` for an owner with `detail`, and `class` for the others."""
    baseline: Baseline | None = None
    owners: Annotated[tuple[SimulatedOwner, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if not any(owner.has_items for owner in self.owners):
            raise ValueError("owners: none has anything to find. Give one of them `items` or `train`")
        lacking = [owner.name for owner in self.owners if owner.queries and not owner.detail]
        if lacking and self.match in ("content", "both"):
            raise ValueError(
                f"match is {self.match}, but {lacking[0]} has `queries` and no `detail`. Set `detail` for "
                "it, or remove `match`, so that each owner matches by what it has"
            )
        with_queries = any(owner.queries and owner.queries.pairs for owner in self.owners)
        with_items = any((block := owner.items or owner.train) and block.pairs for owner in self.owners)
        if with_queries != with_items:
            have, lack = ("queries", "items") if with_queries else ("items", "queries")
            raise ValueError(
                f"some {have} have `pairs`, but no {lack} do. Give `pairs` to both, or to neither"
            )
        return self

    @model_validator(mode="after")
    def _has_distinct_owners(self) -> Self:
        # Each owner gets a folder, and some file systems ignore case.
        [(name, count)] = Counter(n.lower() for owner in self.owners for n in owner.names).most_common(1)
        if count > 1:
            raise ValueError(f"owners: {count} of them are named {name!r}. Give each its own name")
        return self
