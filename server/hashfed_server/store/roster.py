"""Who belongs to the federation, who is invited, and the code space that they have in common."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa
from cryptography import x509

from hashfed.errors import HashfedError, did_you_mean
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.statements import upsert
from hashfed.space.codespace import CodeSpace
from hashfed.trust import certificates
from hashfed.wire.protocol import check_name
from hashfed_server.store.audit import COORDINATOR, record

_spaces = sa.table("spaces", sa.column("revision"), sa.column("content"))
_token = sa.table("roster_token", sa.column("token"))
_invites = sa.table("invites", *map(sa.column, ("digest", "name", "expires", "used_by")))
_owners = sa.table(
    "owners",
    *map(sa.column, ("name", "public_key", "certificate", "expires", "status", "contact")),
    sa.column("revoked", sa.Boolean),
)


class NotAdmittedError(HashfedError):
    """The caller is not, or is no longer, an owner in this federation."""


@dataclass(frozen=True)
class Owner:
    name: str
    public_key: bytes
    certificate: bytes
    """The last that it got from the newest authority that it knows."""
    expires: float
    status: str | None
    """The JSON of the last `Status` that it sent."""
    contact: float | None
    revoked: bool


def admitted(owner: Owner | None) -> Owner:
    """`owner`, if it may act now. None stands for a key that the roster does not have."""
    if owner is None:
        cause = "This key belongs to no owner in this federation, or a newer key has replaced it"
    elif owner.revoked:
        cause = f"The coordinator has revoked {owner.name}"
    elif owner.expires < time.time():
        cause = f"The certificate of {owner.name} has expired"
    else:
        return owner
    raise NotAdmittedError(f"{cause}. Ask the coordinator for a new invite, then run `hashfed owner join`.")


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _columns(certificate: x509.Certificate) -> dict[str, object]:
    return {
        "certificate": certificates.to_pem(certificate),
        "expires": certificate.not_valid_after_utc.timestamp(),
    }


class Roster:
    def __init__(self, database: BaseDatabase) -> None:
        self._database = database
        self._space: CodeSpace | None = None
        self.stamp = database.poller(_token.select())
        """Differs after each change to the code space, to who is admitted or to which cohorts are active."""

    def announce(self, connection: sa.Connection) -> None:
        """Change the stamp, for every process."""
        connection.execute(_token.update().values(token=secrets.token_hex(8)))
        self._database.notify(connection)

    def space(self) -> CodeSpace:
        with self._database.reading() as connection:
            return self._latest_space(connection)

    def _latest_space(self, connection: sa.Connection) -> CodeSpace:
        revision = connection.scalar(sa.select(sa.func.max(_spaces.c.revision)))
        if self._space is None or self._space.revision != revision:
            content = connection.execute(sa.select(_spaces.c.content).where(_spaces.c.revision == revision))
            self._space = CodeSpace.from_bytes(content.scalar_one(), self._database.name)
        return self._space

    def start_with(self, space: CodeSpace) -> None:
        with self._database.writing() as connection:
            connection.execute(_spaces.insert().values(revision=space.revision, content=space.to_bytes()))

    def revise(self, change: Callable[[CodeSpace], CodeSpace], detail: str) -> CodeSpace:
        with self._database.writing() as connection:
            space = change(self._latest_space(connection))
            connection.execute(_spaces.insert().values(revision=space.revision, content=space.to_bytes()))
            self.announce(connection)
            record(connection, "classes", COORDINATOR, f"revision {space.revision}: {detail}")
        return space

    def owners(self) -> dict[str, Owner]:
        """Everybody who ever joined, the revoked included, by name."""
        with self._database.reading() as connection:
            rows = connection.execute(_owners.select().order_by(_owners.c.name))
            return {row.name: Owner(**row._asdict()) for row in rows}

    def open_invites(self) -> dict[str, float]:
        """When each expires, by name."""
        unused = _invites.c.used_by.is_(None) & (_invites.c.expires > time.time())
        with self._database.reading() as connection:
            return {row.name: row.expires for row in connection.execute(_invites.select().where(unused))}

    def invite(self, name: str, seconds: float) -> str:
        """A new secret for `name`, which voids any earlier one. Only its hash is stored."""
        check_name(name, "an owner")
        if name.lower() == COORDINATOR:
            raise HashfedError(f"The name {name!r} is reserved. Choose another.")
        secret = secrets.token_urlsafe(32)
        with self._database.writing() as connection:
            connection.execute(_invites.delete().where(_invites.c.name == name, _invites.c.used_by.is_(None)))
            connection.execute(
                _invites.insert().values(digest=_digest(secret), name=name, expires=time.time() + seconds)
            )
            record(connection, "invite", COORDINATOR, name)
        return secret

    def mark_restored(self, certificate_days: float) -> None:
        """Void open invites, which may have been used since the backup, and allow for renewals since."""
        with self._database.writing() as connection:
            connection.execute(_invites.delete().where(_invites.c.used_by.is_(None)))
            latest = time.time() + certificate_days * 24 * 3600
            connection.execute(_owners.update().where(_owners.c.expires < latest).values(expires=latest))
            self.announce(connection)
            record(connection, "restore", COORDINATOR, "open invites are void")

    def void_invites(self, kind: str, reason: str) -> None:
        with self._database.writing() as connection:
            connection.execute(_invites.delete().where(_invites.c.used_by.is_(None)))
            record(connection, kind, COORDINATOR, f"{reason}; open invites are void")

    def admit(self, secret: str, public_key: bytes, certify: Callable[[str], x509.Certificate]) -> bytes:
        """Spend an invite on a key, and return its certificate."""
        this_invite = _invites.c.digest == _digest(secret)
        with self._database.writing() as connection:
            invite = connection.execute(_invites.select().where(this_invite)).first()
            holder = connection.execute(_owners.select().where(_owners.c.public_key == public_key)).first()
            if invite and invite.used_by == public_key and holder and not holder.revoked:
                # The answer to the first attempt was lost on the way.
                return bytes(holder.certificate)
            if invite is None:
                cause = "is unknown here, or has been replaced or withdrawn"
            elif invite.used_by:
                cause = f"for {invite.name} has been used already"
            elif invite.expires < time.time():
                cause = f"for {invite.name} has expired"
            elif holder:
                cause = f"for {invite.name} came with a key that is taken"
            else:
                certificate = certify(invite.name)
                values = {"public_key": public_key, "revoked": False, "status": None, **_columns(certificate)}
                insert = upsert(connection.dialect.name, _owners).values(name=invite.name, **values)
                connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
                connection.execute(_invites.update().where(this_invite).values(used_by=public_key))
                self.announce(connection)
                record(connection, "admission", invite.name, f"key {certificates.fingerprint(certificate)}")
                return certificates.to_pem(certificate)
        raise NotAdmittedError(f"This invite {cause}. Ask the coordinator for a new one.")

    def renew(self, owner: Owner, certificate: x509.Certificate) -> None:
        with self._database.writing() as connection:
            same_key = _owners.c.public_key == owner.public_key
            connection.execute(_owners.update().where(same_key).values(_columns(certificate)))
            self.announce(connection)
            record(
                connection,
                "renewal",
                owner.name,
                f"until {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC",
            )

    def revoke(self, name: str, actor: str = COORDINATOR) -> None:
        """Cut off an owner, and void its invite if it has an open one."""
        with self._database.writing() as connection:
            unused = _invites.delete().where(_invites.c.name == name, _invites.c.used_by.is_(None))
            revoked = _owners.update().where(_owners.c.name == name).values(revoked=True)
            if not connection.execute(unused).rowcount + connection.execute(revoked).rowcount:
                hint = did_you_mean(name, connection.scalars(sa.select(_owners.c.name)))
                raise HashfedError(
                    f"No owner is named {name!r}.{hint} `hashfed coordinator status` lists them."
                )
            self.announce(connection)
            record(connection, "revocation", actor, name)

    def note_status(self, name: str, status: str) -> None:
        with self._database.writing() as connection:
            connection.execute(
                _owners.update().where(_owners.c.name == name).values(status=status, contact=time.time())
            )


class RosterView:
    """The roster in memory, for code that consults it on every request."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._stamp: object = None
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> bool:
        """Whether it read the roster again."""
        if self._roster.stamp() == self._stamp:
            return False
        # Or a thread could put an earlier state in place of a later one.
        with self._lock:
            stamp, owners = self._roster.stamp(), self._roster.owners().values()
            self.space = self._roster.space()
            self.by_key = {owner.public_key: owner for owner in owners}
            self.members = {owner.name: owner for owner in owners if not owner.revoked}
            self._stamp = stamp
        return True
