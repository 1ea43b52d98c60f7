"""Each cohort's latest attempt. It holds all that is needed to go on after a restart."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from hashfed.cohort.messages import DELAYS, Delay, Signed, listing
from hashfed.config.cohort import LEAST_MEMBERS, MOST_MEMBERS
from hashfed.errors import HashfedError, did_you_mean
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.statements import replacing
from hashfed.wire.protocol import check_name
from hashfed_server.store.audit import COORDINATOR, record
from hashfed_server.store.roster import Roster

_cohorts = sa.table("cohorts", *map(sa.column, ("name", "attempt", "document", "total")))


def new_attempt() -> str:
    return secrets.token_hex(16)


class Cohort(BaseModel, frozen=True):
    name: str
    attempt: str = Field(default_factory=new_attempt)
    members: tuple[str, ...]
    space: str
    state: Literal["waiting", "training", "finished", "failed"] = "waiting"
    step: int = 0
    """How many totals there have been."""
    waiting_for: dict[str, Delay] = Field(default_factory=dict)
    failure: str = ""
    offers: dict[str, Signed] = Field(default_factory=dict)
    seals: dict[str, str] = Field(default_factory=dict)
    earlier: dict[str, bool] = Field(default_factory=dict)
    """The members that last exchanged sums, and whether each allowed changes."""

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "training")

    def describe(self) -> str:
        start = f"Cohort {self.name} ({', '.join(self.members)})"
        if self.state == "finished":
            return f"{start} finished after {self.step} rounds."
        if self.state == "failed":
            return f"{start} failed. {self.failure} Then run `hashfed coordinator cohort start {self.name}`."
        where = f"in round {self.step + 1}" if self.offers else "to start"
        if late := [f"{name} ({DELAYS[delay]})" for name, delay in self.waiting_for.items()]:
            return f"{start} is waiting {where} for {listing(late)}."
        return f"{start} is {self.state} {where}."

    def summary(self) -> dict[str, Any]:
        shown = {"name", "members", "state", "step", "waiting_for", "failure"}
        return self.model_dump(mode="json", include=shown) | {"text": self.describe()}


class Cohorts:
    def __init__(self, database: BaseDatabase, roster: Roster) -> None:
        self._database, self._roster = database, roster

    def all(self) -> dict[str, Cohort]:
        with self._database.reading() as connection:
            documents = connection.scalars(sa.select(_cohorts.c.document).order_by(_cohorts.c.name))
            return {cohort.name: cohort for cohort in map(Cohort.model_validate_json, documents)}

    def get(self, name: str) -> Cohort:
        if name not in (cohorts := self.all()):
            raise HashfedError(
                f"No cohort is named {name[:80]!r}.{did_you_mean(name, cohorts)} "
                "List a new one's members with `hashfed coordinator cohort start NAME MEMBER...`."
            )
        return cohorts[name]

    def is_active(self, attempt: str) -> bool:
        return any(cohort.attempt == attempt and cohort.is_active for cohort in self.all().values())

    def total(self, name: str) -> bytes:
        """The last one, which is still masked."""
        with self._database.reading() as connection:
            return bytes(connection.scalar(sa.select(_cohorts.c.total).where(_cohorts.c.name == name)) or b"")

    def start(self, name: str, members: Sequence[str] = (), without: Sequence[str] = ()) -> Cohort:
        """Begin a new attempt, in place of any other. Without `members`, with those of the last."""
        check_name(name, "a cohort")
        listed = set(members or self.get(name).members)
        for member in without:
            if member not in listed:
                raise HashfedError(f"{member!r} is not a member of {name}.{did_you_mean(member, listed)}")
        chosen = tuple(sorted(listed - set(without)))
        self._check_members(name, chosen)
        old = self.all().get(name)
        earlier = old.earlier if old else {}
        if (gone := sorted(set(earlier) - set(chosen))) and (
            against := [m for m, allows in earlier.items() if not allows]
        ):
            raise HashfedError(
                f"Cohort {name} has exchanged sums, so going on without {listing(gone)} would show their "
                f"sums to the rest. {listing(against)} did not agree to that beforehand "
                "(cohort.allow_changes). Keep the same members, and wait for any that is away."
            )
        cohort = Cohort(
            name=name,
            members=chosen,
            space=self._roster.space().fingerprint,
            waiting_for=dict.fromkeys(chosen, "offline"),
            earlier=earlier,
        )
        values = {"attempt": cohort.attempt, "document": cohort.model_dump_json(), "total": b""}
        with self._database.writing() as connection:
            connection.execute(replacing(connection, _cohorts, ["name"]).values(name=name, **values))
            self._roster.announce(connection)
            record(connection, "cohort", COORDINATOR, f"{name} started with {', '.join(chosen)}")
        return cohort

    def _check_members(self, name: str, members: Sequence[str]) -> None:
        if not LEAST_MEMBERS <= len(members) <= MOST_MEMBERS:
            raise HashfedError(
                f"Cohort {name} would have {len(members)} members. List {LEAST_MEMBERS} to {MOST_MEMBERS}: "
                "with fewer, a member could read another's sums from the total."
            )
        known = {owner.name for owner in self._roster.owners().values() if not owner.revoked}
        known |= set(self._roster.open_invites())
        busy = {m: c.name for c in self.all().values() if c.is_active and c.name != name for m in c.members}
        for member in members:
            if member not in known:
                raise HashfedError(
                    f"No owner named {member[:80]!r} is admitted or invited.{did_you_mean(member, known)} "
                    "`hashfed coordinator status` lists them."
                )
            if member in busy:
                raise HashfedError(
                    f"{member} is in cohort {busy[member]}, which has not ended. Wait for it, or run "
                    f"`hashfed coordinator cohort stop {busy[member]}`."
                )

    def stop(self, name: str) -> None:
        if not (cohort := self.get(name)).is_active:
            raise HashfedError(f"Cohort {name} has {cohort.state} already, so there is nothing to stop.")
        self.update(cohort, state="failed", failure="The coordinator stopped it. See that all are ready.")

    def update(self, cohort: Cohort, total: bytes | None = None, **changes: object) -> Cohort | None:
        """The cohort with these changes; None where its attempt has ended or been replaced meanwhile."""
        same = _cohorts.c.attempt == cohort.attempt
        with self._database.writing() as connection:
            document = connection.scalar(sa.select(_cohorts.c.document).where(same))
            if document is None or not (stored := Cohort.model_validate_json(document)).is_active:
                return None
            changed = stored.model_copy(update=changes)
            if not changed.is_active:
                changed, total = changed.model_copy(update={"waiting_for": {}}), b""
                self._roster.announce(connection)
                record(connection, "cohort", COORDINATOR, f"{cohort.name} {changed.state}")
            values = {"attempt": changed.attempt, "document": changed.model_dump_json()}
            statement = _cohorts.update().where(same).values(values)
            connection.execute(statement if total is None else statement.values(total=total))
        return changed
