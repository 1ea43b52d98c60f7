"""What the audit log says of owners that gave no answer."""

from hashfed.wire import broker_pb2 as pb
from hashfed_server.broker.merging import Gaps
from hashfed_server.store.audit import Audit

_REFUSALS = {pb.GAP_FORBIDDEN: "its policy", pb.GAP_RATE_LIMITED: "its rate limit"}
_ABSENCES = {
    pb.GAP_NOT_READY: "not ready",
    pb.GAP_OFFLINE: "offline",
    pb.GAP_LATE: "too slow",
    pb.GAP_NO_DETAIL: "no detail codes",
    pb.GAP_OLD_FILTERS: "too old for the filter",
}


def note_gaps(audit: Audit, asker: str, gaps: Gaps, asked: str, count: int = 1) -> None:
    """`asked` is "a search" or "a preview". Owners that are absent for one reason share an entry."""
    absent: dict[str, list[str]] = {}
    for owner, gap in sorted(gaps.items()):
        if gap in _REFUSALS:
            audit.note("refusal", asker, f"{owner} refused {asked} under {_REFUSALS[gap]}", count)
        else:
            absent.setdefault(_ABSENCES.get(gap, "no usable answer"), []).append(owner)
    for reason, owners in absent.items():
        audit.note("absence", asker, f"{' '.join(owners)} missed {asked} ({reason})", count)
