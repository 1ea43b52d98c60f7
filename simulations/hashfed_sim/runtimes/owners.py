"""What every runtime does for owners that have folders."""

from collections.abc import Callable

from hashfed.errors import HashfedError
from hashfed.learning.report import NAMES, TrainingReport
from hashfed.runtime.logs import log
from hashfed_client.cohort.supervision import cohort_status
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_server.folder import CoordinatorFolder
from hashfed_sim.simulation.plan import Plan

Links = dict[str, tuple[OwnerFolder, BrokerLink]]
"""Each owner of a federation that is ready to be searched, by name."""
Wait = Callable[[Callable[[], bool]], None]


def link_cache(folder: OwnerFolder, plan: Plan) -> None:
    """Planning has made the features and vectors of raw media already."""
    folder.cache.symlink_to(plan.cache.resolve())


def report_of(folder: OwnerFolder) -> TrainingReport:
    if (trained := Collection(folder).trained()) is None:
        # An owner with only queries has nothing to train.
        return TrainingReport(model=NAMES, epochs=0, score=None, chance=None)
    return TrainingReport.from_dict(trained.report)


def announce(name: str, folder: OwnerFolder) -> None:
    report = report_of(folder)
    log.info("%s: %s", name, report.lines()[0] if report.rows or report.unlabelled else "Ready to search.")
    for warning in report.warnings:
        log.warning("%s: %s", name, warning)


def train_cohorts(plan: Plan, coordinator: CoordinatorFolder, links: Links, wait: Wait) -> None:
    """As the coordinator would, one after another. Searches then see the codes of their encoders."""
    for name, members in plan.cohorts.items():
        log.info("Cohort %s is training.", name)
        cohort = coordinator.cohorts.start(name, [member.name for member in members])
        wait(lambda: not any(one.is_active for one in coordinator.cohorts.all().values()))
        if failure := coordinator.cohorts.get(name).failure:
            statuses = {member: cohort_status(links[member][0]) for member in cohort.members}
            # Those who only heard of the failure have nothing to add to it.
            causes = [f"{m}: {s.error}" for m, s in statuses.items() if s and s.error and f"{m} " in failure]
            raise HashfedError(f"Cohort {name} failed. " + ("\n".join(causes) or failure))
        for member in cohort.members:
            folder, link = links[member]
            publish(folder, Collection(folder), link)
