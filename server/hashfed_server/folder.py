"""A coordinator's folder: `coordinator.yaml`, and the state that hashfed keeps beside it."""

import re
import secrets
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

import yaml
from cryptography import x509

from hashfed.config.loading import parse, read_yaml
from hashfed.errors import HashfedError
from hashfed.runtime.database import BaseDatabase, check_database
from hashfed.space.codespace import CodeSpace
from hashfed.storage import move_durably, write_atomically
from hashfed.trust import certificates
from hashfed.trust.invites import Invite
from hashfed.wire.protocol import FIRST_BROKER
from hashfed_server.authority import Authority
from hashfed_server.authority.files import CERTIFICATE_FILE, KEY_FILE, AuthorityFiles, write_authority
from hashfed_server.cohort.store import Cohorts
from hashfed_server.settings import Settings
from hashfed_server.store.audit import Audit
from hashfed_server.store.brokers import Brokers
from hashfed_server.store.codes import CodeStore
from hashfed_server.store.databases import Part, copy_to_postgres, delete_sqlite, open_postgres, open_sqlite
from hashfed_server.store.roster import Roster

SETTINGS_FILE = "coordinator.yaml"
STATE_FOLDER = "coordinator-state"
SNAPSHOT_FOLDER = "snapshot"
_SERVER_CERTIFICATE_DAYS = 365


class CoordinatorFolder:
    def __init__(self, path: Path, *, in_sqlite: bool = False) -> None:
        """`in_sqlite` passes over the `database` setting, for a backup's copy of the state."""
        self.path, self._in_sqlite = path.resolve(), in_sqlite
        self.state = self.path / STATE_FOLDER
        if not self.state.is_dir():
            raise HashfedError(
                f"{self.path} is not a coordinator's folder. Give the right one with --dir, "
                "or make one with `hashfed coordinator init`."
            )
        self.authority_file = self.state / CERTIFICATE_FILE
        self.authorities = AuthorityFiles(self.state)
        self.server_key_file = self.state / "server.key"
        self.server_certificate_file = self.state / "server.crt"
        self.metrics_token_file = self.state / "metrics.token"
        self.lock_file = self.state / "serve.lock"

    @classmethod
    def create(cls, path: Path, settings: Settings, space: CodeSpace) -> "CoordinatorFolder":
        """All of the state appears at once, so a failure leaves nothing to clear away."""
        if (path / STATE_FOLDER).exists():
            raise HashfedError(
                f"{path.resolve()} already holds a federation. Use another folder for a new one."
            )
        path.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=path))
        try:
            write_authority(draft, Authority.create())
            write_atomically(draft / "metrics.token", secrets.token_urlsafe(32).encode(), private=True)
            database = open_sqlite(draft, "coordinator", create=True)
            Roster(database).start_with(space)
            database.close()
            if settings.database:
                copy_to_postgres(draft, settings.database, path)
                delete_sqlite(draft)
            unset = {"outage_seconds"} - settings.model_fields_set
            text = yaml.safe_dump(
                settings.model_dump(mode="json", exclude_none=True, exclude=unset),
                sort_keys=False,
                allow_unicode=True,
            )
            write_atomically(path / SETTINGS_FILE, text.encode())
            move_durably(draft, path / STATE_FOLDER)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return cls(path)

    @cached_property
    def settings(self) -> Settings:
        return parse(Settings, read_yaml(self.path / SETTINGS_FILE), str(self.path / SETTINGS_FILE))

    @cached_property
    def database(self) -> BaseDatabase:
        return self._open("coordinator")

    def _open(self, part: Part) -> BaseDatabase:
        if not self._in_sqlite and self.settings.database:
            return open_postgres(self.settings.database, self.path, part)
        return open_sqlite(self.state, part)

    @cached_property
    def brokers(self) -> Brokers:
        return Brokers(self.database)

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.database)

    @cached_property
    def cohorts(self) -> Cohorts:
        return Cohorts(self.database, self.roster)

    @cached_property
    def audit(self) -> Audit:
        return Audit(self.database)

    @cached_property
    def codes(self) -> CodeStore:
        return CodeStore(self._open("codes"))

    def broker_state(self, address: str) -> Path:
        """Where the broker at `address` keeps its own files."""
        return (
            self.state
            if address == FIRST_BROKER
            else self.state / re.sub(r"[^\w.]+", "-", f"broker {address}")
        )

    @property
    def has_authority(self) -> bool:
        """False in the folder of a broker on another machine."""
        return (self.state / KEY_FILE).exists()

    @property
    def authority(self) -> Authority:
        return self.authorities.read().current

    def check_state(self, *, with_codes: bool = True) -> None:
        """Raise unless the stored state is whole. Reading all of the codes takes the longest."""
        for read in (self.roster.space, self.codes.terms, lambda: self.authority):
            read()
        for file in sorted(self.state.glob("*.db")):
            if with_codes or file.name != "codes.db":
                check_database(file)

    def certify_server(self) -> x509.Certificate:
        """A fresh key and certificate for the present host names. Local checks use loopback."""
        key = certificates.new_key()
        hosts = dict.fromkeys([*self.settings.hosts, "127.0.0.1", "::1"])
        certificate = self.authority.certify_server(hosts, key.public_key(), _SERVER_CERTIFICATE_DAYS)
        write_atomically(self.server_key_file, certificates.key_to_pem(key), private=True)
        write_atomically(self.server_certificate_file, certificates.to_pem(certificate))
        return certificate

    def invite(self, name: str, hours: float = 72) -> Invite:
        known = self.authorities.read()
        return Invite(
            name=name,
            host=self.settings.hosts[0],
            port=self.settings.port,
            authority=known.current.fingerprint,
            retired=known.retired,
            secret=self.roster.invite(name, hours * 3600),
        )

    def revoke(self, name: str) -> None:
        has_codes = name in self.codes.live_owners()
        self.roster.revoke(name)
        self.codes.forget(name)
        # A running broker deletes its own too, but one may be stopped.
        for file in self.state.glob(f"**/{SNAPSHOT_FOLDER}/*") if has_codes else ():
            file.unlink(missing_ok=True)
        self.codes.erase()
