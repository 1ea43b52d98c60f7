"""What the coordinator and a cohort's members say to each other. A member's words have no free text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from hashfed.config.blocks import Name
from hashfed.config.cohort import MOST_MEMBERS
from hashfed.wire.flower import Body

ENDED = "query.ended"
COHORT = "train.cohort"
"""Carries a `Call`, with the last total as its payload. The reply is an `Answer`, with a masked message."""

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$", max_length=8192)]
AttemptId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Names = Annotated[tuple[Name, ...], Field(max_length=MOST_MEMBERS)]

Delay = Literal["offline", "outsider", "untrained", "space", "working"]
DELAYS: dict[Delay, str] = {
    "offline": "not answering",
    "outsider": "its settings do not name this cohort",
    "untrained": "training its own encoder",
    "space": "receiving the code space",
    "working": "working",
}
Refusal = Literal["few", "pins", "consent", "identity", "terms", "size", "data", "lost", "total", "error"]
REFUSALS: dict[Refusal, str] = {
    "few": "demands more members",
    "pins": "has pinned other partners or keys",
    "consent": "refuses a change of members, to which not everybody agreed",
    "identity": "cannot verify the members' certificates and signatures",
    "terms": "finds that the members' views or settings differ",
    "size": "would have to send more than it allows",
    "data": "cannot read its data, or the data has changed",
    "lost": "is out of step with this attempt",
    "total": "received a total that is not the members' sum",
    "error": "met an error",
}


class Terms(Body, frozen=True):
    """What must be the same at every member."""

    space: Hex
    widths: dict[Name, tuple[int, ...]]
    meaning: Hex
    """A digest of the extractors behind the views, or of their columns' names; empty if there are none."""
    rounds: int
    width: int
    seed: int

    def aspects(self) -> dict[str, str]:
        views = (f"{name} {' + '.join(map(str, widths))}" for name, widths in sorted(self.widths.items()))
        return {
            "the widths of their views": ", ".join(views),
            "their extractors or the names of their columns": self.meaning[:12],
            "the code space": self.space,
            "cohort.rounds": str(self.rounds),
            "cohort.width": str(self.width),
            "cohort.seed": str(self.seed),
        }


class Offer(Body, frozen=True):
    """A member's word on one attempt."""

    cohort: Name
    attempt: AttemptId
    members: Names
    key: Hex
    """Its X25519 public key, made for this attempt alone."""
    terms: Terms
    allow_changes: bool
    earlier: Names
    """The members with whom it last exchanged sums in this cohort."""


class Signed(Body, frozen=True):
    offer: Annotated[str, Field(max_length=2**15)]
    """The JSON of an `Offer`, kept as the very text that was signed."""
    certificate: Annotated[str, Field(max_length=4096)]
    signature: Hex

    def read(self) -> Offer:
        """Raises ValueError."""
        return Offer.model_validate_json(self.offer)


class Call(Body, frozen=True):
    """Asks for an offer; or, once it has everybody's, for the message of `step`."""

    cohort: Name
    attempt: AttemptId
    members: Names
    space: Hex
    offers: dict[Name, Signed] = Field(default_factory=dict)
    step: Annotated[int, Field(ge=0)] = 0
    seal: Hex = ""
    notice: bool = False
    """Asks for nothing, but tells that the attempt is `waiting_for` some members."""
    waiting_for: Names = ()


class Ended(Body, frozen=True):
    """The attempt will not go on, so the member can stop its job and erase its key."""

    attempt: AttemptId


class Answer(Body, frozen=True):
    state: Literal["offered", "summed", "done", "delayed", "refused"]
    delay: Delay = "working"
    refusal: Refusal = "error"
    offer: Signed | None = None
    seals: Annotated[dict[Name, Hex], Field(max_length=MOST_MEMBERS)] = Field(default_factory=dict)


def disagreement(terms: Mapping[str, Terms]) -> str:
    """A sentence that names the members whose terms differ from most others'; or nothing."""
    aspects = {name: own.aspects() for name, own in sorted(terms.items())}
    for aspect in next(iter(aspects.values())):
        values = {name: own[aspect] for name, own in aspects.items() if own[aspect]}
        if len(set(values.values())) > 1:
            usual = Counter(values.values()).most_common(1)[0][0]
            odd = "; ".join(f"{name} has {value}" for name, value in values.items() if value != usual)
            rest = listing([name for name, value in values.items() if value == usual])
            return f"The members differ in {aspect}: {odd}, against {usual} at {rest}."
    return ""


def listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
