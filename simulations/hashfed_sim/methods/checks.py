"""What would stop a method from training is found before any run starts."""

from collections.abc import Sequence

from hashfed.cohort.messages import disagreement
from hashfed.config.federation import Baseline
from hashfed.data.assembly.parts import located
from hashfed.errors import HashfedError, did_you_mean
from hashfed.learning.joint import has_paired_rows
from hashfed.learning.matrices import any_present
from hashfed.learning.recipes import resolve_recipe
from hashfed.space.codespace import CodeSpace
from hashfed_client.cohort.vetting import terms_of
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


def _check_cohort(members: Sequence[Member], space: CodeSpace) -> None:
    cohorts = {member.name: member.config.cohort for member in members if member.config.cohort}
    rows = {member.name: member.train for member in members if member.train is not None}
    first, cohort = members[0], cohorts[members[0].name]
    if len(members) < (least := max(1 if own.strategy else own.min_members for own in cohorts.values())):
        raise HashfedError(
            f"it has {len(members)} members, and needs {least} or more. "
            "Set the same `cohort` for that many owners, or make them with `split`."
        )
    terms = {
        name: terms_of(cohorts[name], space.fingerprint, own.widths, own.extractors)
        for name, own in rows.items()
        if own
    }
    if difference := disagreement(terms):
        raise HashfedError(f"{difference} Make them alike, or give them different cohorts.")
    for name in rows[first.name].features:
        if not any(own and labels_of(own, 0)[any_present(own.features[name])].any() for own in rows.values()):
            raise HashfedError(f"no member has a labelled row of {name!r}. Label some, or leave it out.")

    def method(member: Member) -> object:
        own = cohorts[member.name]
        return own.strategy and (own.model_dump(exclude=_OWN_COHORT_KEYS), member.config.recipe)

    if other := next((member for member in members if method(member) != method(first)), None):
        raise HashfedError(
            f"{first.name} and {other.name} differ in their strategy, its settings or their recipe. Make "
            "them alike."
        )
    if cohort.strategy:
        strategy_of(cohort, first.config.base, sum(member.has_encoder for member in members))


def check_methods(baseline: Baseline | None, members: Sequence[Member], space: CodeSpace) -> None:
    if baseline:
        _check_baseline(baseline, members)
    for name, joined in cohorts_of(members).items():
        with located(f"cohort {name}"):
            _check_cohort(joined, space)
    for origin, recipe in {member.origin: member.config.recipe for member in members}.items():
        if resolve_recipe(recipe).joint_loss:
            _check_paired(
                [member for member in members if member.origin == origin], f"{origin}: recipe {recipe}"
            )
