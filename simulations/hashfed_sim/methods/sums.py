"""hashfed's own cohort, with its members in step in this process. It has no masks, which change no total."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from hashfed.cohort.masking import add
from hashfed.config.cohort import CohortConfig
from hashfed.learning.cohort.fitting import MemberSettings
from hashfed.learning.cohort.learner import CohortResult, learn
from hashfed.learning.cohort.sums import Exchange, Summation
from hashfed.learning.devices import resolve_device
from hashfed.learning.encoder import assembled
from hashfed.learning.mhn import Mhn, MhnModel
from hashfed.learning.report import TrainingReport
from hashfed.space.codespace import CodeSpace
from hashfed_sim.methods.alone import shared_reports
from hashfed_sim.methods.outputs import Learned, ScoredRows, Stage, is_stage
from hashfed_sim.simulation.members import Member, labels_of

T = TypeVar("T")


def summed_rounds(members: Sequence[Exchange[T]], results: list[T]) -> Iterator[int]:
    """Add the members' contributions as the coordinator would, and yield each one's bytes in the round."""
    contributions = [next(member) for member in members]
    while not results:
        messages = [contribution() for contribution in contributions]
        total, contributions = add(messages, len(messages[0])), []
        for member in members:
            try:
                contributions.append(member.send(total))
            except StopIteration as end:
                results.append(end.value)
        yield len(total)


def train_by_sums(cohort: CohortConfig, members: Sequence[Member], space: CodeSpace) -> Learned:
    """A member without labelled rows would add only zeros, so it just receives the encoder."""
    taught = {member.name: member.train for member in members if member.train and member.has_encoder}
    device, best = resolve_device(members[0].config.device), dict[str, Callable[[], Mhn]]()
    exchanges = []
    for number, (_, rows) in enumerate(sorted(taught.items())):
        setting = MemberSettings(
            space=space,
            sums=Summation(number, len(taught)),
            device=device,
            watch=best.__setitem__,
            **cohort.model_dump(include={"rounds", "width", "seed"}),
        )
        exchanges.append(learn(rows.features, labels_of(rows, 0), setting, cohort.max_megabytes * 1e6))
    scored, results, stages, sent = ScoredRows(members, space), list[CohortResult](), list[Stage](), 0
    untold = TrainingReport(model="mhn", epochs=0, score=None, chance=None)
    for number, size in enumerate(summed_rounds(exchanges, results), 1):
        sent += size
        if results or (len(best) == len(rows.features) and (is_stage(number) or not stages)):
            model = MhnModel({name: mhn() for name, mhn in best.items()})
            encoder = assembled(space, model, untold, rows.features, device)
            stages.append(Stage(number, sent * len(taught), scored.outputs(encoder)))
    reports = shared_reports(
        replace(results[0].report, score=None, chance=None, by_class={}), cohort.name, members
    )
    return Learned(stages[-1].outputs, reports, {name: {"masked sums": sent} for name in taught}, stages)
