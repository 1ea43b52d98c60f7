"""Every broker's state, for `status`, `doctor` and the coordinator's page."""

from dataclasses import dataclass

from hashfed.runtime.locks import is_running
from hashfed.tables import Table, moment
from hashfed.trust.invites import address
from hashfed.wire.protocol import FIRST_BROKER
from hashfed_server.authority.brokers import is_certified
from hashfed_server.broker.metrics import BrokerStatus, OwnerPresence
from hashfed_server.folder import CoordinatorFolder

SERVING, STOPPED, UNCERTIFIED = "serving", "stopped", "needs a certificate"


@dataclass(frozen=True, kw_only=True)
class ListedBroker:
    address: str
    state: str
    behind: int | None
    """The entries of the change log that it lacked at its last report, or that have come since."""
    owners_online: int
    queries_per_second: float
    last_report: float | None


def list_brokers(folder: CoordinatorFolder) -> tuple[list[ListedBroker], BrokerStatus]:
    """The first broker comes first. Also all of their reports as one, with the slowest latencies."""
    records = folder.brokers.all()
    reports = {FIRST_BROKER: BrokerStatus()} | {
        name: BrokerStatus.parse(r.status) for name, r in records.items()
    }
    states = {name: SERVING if report.is_fresh else STOPPED for name, report in reports.items()}
    authority = folder.authority if folder.has_authority and len(reports) > 1 else None
    if folder.has_authority:
        # On the coordinator's own machine, a stop is known at once.
        own = BrokerStatus.read(folder.state)
        states[FIRST_BROKER] = SERVING if own.is_fresh and is_running(folder.lock_file) else STOPPED
        reports[FIRST_BROKER] = own if own.time or not reports[FIRST_BROKER].time else reports[FIRST_BROKER]
    for name in records.keys() - {FIRST_BROKER}:
        if not is_certified(records[name], authority):
            states[name] = UNCERTIFIED
    last = folder.codes.last_logged() if folder.database.is_shared else 0
    listed = [
        ListedBroker(
            address=name or address(folder.settings.hosts[0], folder.settings.broker_port),
            state=states[name],
            behind=max(0, last - report.applied) if report.time else None,
            owners_online=sum(one.online for one in report.holdings.values()) * (states[name] == SERVING),
            queries_per_second=report.queries_per_second * (states[name] == SERVING),
            last_report=report.time or None,
        )
        for name, report in reports.items()
    ]
    serving = [report for name, report in reports.items() if states[name] == SERVING]
    return listed, _combined(serving, max(reports.values(), key=lambda report: report.time))


def _combined(serving: list[BrokerStatus], latest: BrokerStatus) -> BrokerStatus:
    holdings = {name: one.model_copy(update={"online": False}) for name, one in latest.holdings.items()}
    for report in serving:
        for name, one in report.holdings.items():
            known = holdings.get(name, OwnerPresence())
            holdings[name] = OwnerPresence(
                counts=known.counts or one.counts,
                online=known.online or one.online,
                ahead=known.ahead or one.ahead,
            )
    return BrokerStatus(
        holdings=holdings,
        queries_per_second=sum(report.queries_per_second for report in serving),
        p50_ms=max((report.p50_ms for report in serving if report.p50_ms), default=None),
        p99_ms=max((report.p99_ms for report in serving if report.p99_ms), default=None),
    )


def broker_table(brokers: list[ListedBroker]) -> Table:
    table = Table(
        "", ["Broker", "State", "Changes behind", "Owners online", "Queries a second", "Last report"]
    )
    for one in brokers:
        table.add(
            one.address,
            one.state,
            one.behind,
            one.owners_online,
            one.queries_per_second,
            moment(one.last_report),
        )
    return table
