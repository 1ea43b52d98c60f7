"""What every runtime does for an owner."""

from hashfed.learning.report import NAMES, TrainingReport
from hashfed.runtime.logs import log
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink
from hashfed_client.store.collection import Collection
from hashfed_sim.simulation.plan import Plan

Links = dict[str, tuple[OwnerFolder, BrokerLink]]
"""Each owner of a federation that is ready to be searched, by name."""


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
