"""What would stop a method from training is found before any run starts."""

from collections.abc import Sequence

from hashfed.config.federation import Baseline
from hashfed.data.assembly.parts import located
from hashfed.errors import HashfedError, did_you_mean
from hashfed.learning.joint import has_paired_rows
from hashfed.learning.matrices import any_present
from hashfed.learning.recipes import resolve_recipe
from hashfed_sim.methods.cca import MOST_COLUMNS
from hashfed_sim.methods.pooled import OPTIONS, pools_of
from hashfed_sim.methods.strategies import strategy_of
from hashfed_sim.simulation.members import Member, cohorts_of, labels_of

_OWN_COHORT_KEYS = {"min_members", "partners", "allow_changes", "max_megabytes"}


def _check_paired(members: Sequence[Member], subject: str) -> None:
    if not any(m.train and has_paired_rows(m.train.features, labels_of(m.train, 0)) for m in members):
        raise HashfedError(
            f"{subject} needs labelled rows that have two or more modalities, all at once. List them under "
            "one owner's train.features, and keep `missing_modalities` below 1."
        )


def _check_baseline(baseline: Baseline, members: Sequence[Member]) -> None:
    known = OPTIONS[baseline.name]
    for key in baseline.options.keys() - known.keys():
        hint = did_you_mean(key, known) or f" It has {', '.join(known) or 'none'}."
        raise HashfedError(f"baseline {baseline.name} has no option {key!r}.{hint}")
    if baseline.name not in ("cca-itq", "dcmh"):
        return
    _check_paired(members, f"baseline {baseline.name}")
    if len(pools := pools_of(members)) > 1:
        raise HashfedError(
            f"baseline {baseline.name} trains one model, but {pools[0][0].name} and {pools[1][0].name} have "
            "different modalities or views. Give every owner the same."
        )
    assert members[0].train is not None
    if (
        baseline.name == "cca-itq"
        and (columns := sum(map(sum, members[0].train.widths.values()))) > MOST_COLUMNS
    ):
        raise HashfedError(
            f"baseline cca-itq takes {MOST_COLUMNS:,} columns, and there are {columns:,}. Keep fewer."
        )


def _check_strategy(members: Sequence[Member]) -> None:
    first, cohort = members[0], members[0].config.cohort
    assert cohort and first.train is not None
    for name in first.train.features:
        if not any(
            m.train and labels_of(m.train, 0)[any_present(m.train.features[name])].any() for m in members
        ):
            raise HashfedError(f"no member has a labelled row of {name!r}. Label some, or leave it out.")

    def terms(member: Member) -> object:
        own = member.config.cohort
        return own and own.strategy and (own.model_dump(exclude=_OWN_COHORT_KEYS), member.config.recipe)

    if other := next((member for member in members if terms(member) != terms(first)), None):
        raise HashfedError(
            f"{first.name} and {other.name} differ in their strategy, its settings or their recipe. Make "
            "them alike."
        )
    if cohort.strategy:
        strategy_of(cohort, first.config.base, sum(member.has_encoder for member in members))


def check_methods(baseline: Baseline | None, members: Sequence[Member]) -> None:
    if baseline:
        _check_baseline(baseline, members)
    for name, joined in cohorts_of(members).items():
        with located(f"cohort {name}"):
            _check_strategy(joined)
    for origin, recipe in {member.origin: member.config.recipe for member in members}.items():
        if resolve_recipe(recipe).joint_loss:
            _check_paired(
                [member for member in members if member.origin == origin], f"{origin}: recipe {recipe}"
            )
