"""Backing a coordinator up, restoring it, and checking its health."""

import os
import shutil
import socket
import ssl
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from hashfed.config.loading import parse, read_yaml
from hashfed.errors import HashfedError
from hashfed.runtime.backups import BackupContents, check_destination
from hashfed.runtime.checkups import check_disk, check_private, examine
from hashfed.runtime.locks import is_running
from hashfed.storage import write_atomically
from hashfed.tables import Table, moment
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed_server.authority import replacement
from hashfed_server.authority.files import KEY_FILE, NEXT_FILE
from hashfed_server.broker.metrics import BrokerStatus
from hashfed_server.broker.several.listing import SERVING, list_brokers
from hashfed_server.folder import SETTINGS_FILE, STATE_FOLDER, CoordinatorFolder
from hashfed_server.moving import chosen_database, settings_naming
from hashfed_server.serving import listen
from hashfed_server.settings import Settings
from hashfed_server.status import LOST_CLASSES
from hashfed_server.store.databases import copy_to_postgres, copy_to_sqlite, delete_sqlite, open_postgres
from hashfed_server.store.urls import PASSWORD_FILE

# An item's id, code and index entries, with room to rebuild them.
_BYTES_AN_ITEM = 150
_HOUR = 3600


def _check_files(path: Path) -> None:
    CoordinatorFolder(path, in_sqlite=True).check_state()


_BACKUP = BackupContents(
    "coordinator", SETTINGS_FILE, STATE_FOLDER, ("authority.*", "metrics.token", "*.db"), _check_files
)


def back_up(path: Path, file: Path) -> str:
    """A backup always holds SQLite files, so it can be restored to either database."""
    folder = CoordinatorFolder(path)
    if not (url := folder.settings.database):
        _BACKUP.back_up(folder.path, file)
    else:
        check_destination(file)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=file.parent) as draft:
            (state := Path(draft, STATE_FOLDER)).mkdir()
            shutil.copy(folder.path / SETTINGS_FILE, draft)
            for kept in (*folder.state.glob("authority.*"), folder.metrics_token_file):
                shutil.copy(kept, state)
            copy_to_sqlite(url, folder.path, state)
            _BACKUP.back_up(Path(draft), file)
    return f"Wrote {file}. It holds the authority's private key, so keep it secret."


def restore(file: Path, path: Path, database: str | None = None, *, keys_only: bool = False) -> str:
    """The state goes to `database`, or else to the one that the settings name; with `keys_only`, nowhere."""

    def prepare(draft: Path) -> None:
        folder = CoordinatorFolder(draft, in_sqlite=True)
        folder.roster.mark_restored(folder.settings.certificate_days)
        folder.database.close()
        # A restore keeps the settings that it finds in the folder.
        own = next(one for one in (path / SETTINGS_FILE, draft / SETTINGS_FILE) if one.exists())
        named = database or parse(Settings, read_yaml(own), str(own)).database
        with chosen_database(named, path) as url:
            settings = settings_naming(own, url) if database else None
            if url:
                if keys_only:
                    open_postgres(url, path, "coordinator").close()
                else:
                    copy_to_postgres(folder.state, url, path)
                delete_sqlite(folder.state)
            elif keys_only:
                raise HashfedError(
                    "--keys-only is for a federation whose state is in PostgreSQL. Leave it out."
                )
            if settings:
                write_atomically(own, settings)

    taken = moment(_BACKUP.restore(file, path, prepare))
    if keys_only:
        return f"Restored the settings and keys as they were at {taken}. The database is left as it is."
    return (
        f"Restored the coordinator as it was at {taken}. Open invites "
        "are void. Owners send their later changes by themselves.\n"
        "Warning: before you serve, repeat every revocation since then, or those keys work again. Later "
        "classes come back from the owners' copies, so do not add them again. "
        "Invite again whoever has joined or changed keys since."
    )


def check_ready(path: Path, host: str | None = None) -> None:
    """Ask the gateway, by `host` or else on this machine, whether every part is up."""
    folder = CoordinatorFolder(path)
    settings = folder.settings
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.interface, settings.interface)
    where = address(host or local, settings.port)
    trust = ssl.create_default_context(cafile=folder.authority_file)
    trust.check_hostname = host is not None
    try:
        parts = httpx.get(f"https://{where}/readyz", verify=trust, trust_env=False).json()
    except httpx.TransportError as error:
        raise HashfedError(
            f"The gateway does not answer at {where} ({error}). Check that the name leads to this machine "
            f"and that the port is open. After a change to {SETTINGS_FILE}, restart `hashfed coordinator "
            "serve`."
        ) from error
    if down := [part for part, is_up in parts.items() if not is_up]:
        raise HashfedError(f"Not ready: {' and '.join(down)}. Wait a moment, or read the coordinator's log.")


def _network(folder: CoordinatorFolder) -> str:
    settings = folder.settings
    for host in settings.hosts:
        try:
            socket.getaddrinfo(host, None)
        except OSError as error:
            raise HashfedError(
                f"{host} does not resolve. Add it to DNS, or correct `hosts` in {SETTINGS_FILE}."
            ) from error
    ports = f"Ports {settings.port} and {settings.broker_port} on {settings.interface}"
    if is_running(folder.lock_file):
        check_ready(folder.path, settings.hosts[0])
        return f"{ports} are serving, and {settings.hosts[0]} leads to them."
    listen(folder, "port", settings.port).close()
    listen(folder, "broker_port", settings.broker_port).close()
    return f"{ports} are free. Nothing is serving yet."


def _clock(folder: CoordinatorFolder) -> str:
    entries = folder.audit.entries(1000)
    latest = max(
        [folder.authority.certificate.not_valid_before_utc.timestamp(), *(entry.time for entry in entries)]
    )
    if latest > time.time() + 60:
        raise HashfedError(
            f"The clock is earlier than this coordinator's own records ({moment(latest)}). Set it by NTP."
        )
    if any("clock is" in entry.detail and entry.time > time.time() - _HOUR for entry in entries):
        raise HashfedError(
            "An owner was refused in the last hour because its clock and this one differ. Set both by NTP."
        )
    return f"It reads {moment(time.time())}, and no owner has lately been refused over it."


def _certificates(folder: CoordinatorFolder) -> str:
    known = folder.authorities.read()
    check_private(folder.state, folder.state / KEY_FILE, *folder.state.glob(NEXT_FILE))
    if certificates.has_expired(known.current.certificate):
        raise HashfedError(
            "The authority's certificate has expired. Check the clock, or make a new federation."
        )
    owners = folder.roster.owners().values()
    if expired := [owner.name for owner in owners if not owner.revoked and owner.expires < time.time()]:
        raise HashfedError(
            f"The certificates of {', '.join(expired)} have expired. Invite them again, or revoke them."
        )
    if known.retired and not known.next and replacement.owners_behind(folder):
        raise HashfedError(replacement.summary(folder))
    return replacement.summary(folder)


def _classes(folder: CoordinatorFolder) -> str:
    if ahead := [name for name, presence in list_brokers(folder)[1].holdings.items() if presence.ahead]:
        raise HashfedError(f"{', '.join(ahead)} {LOST_CLASSES}")
    return f"No owner has been found with a later revision than {folder.roster.space().revision}."


def _device(folder: CoordinatorFolder) -> str:
    terms, presences = folder.codes.terms(), BrokerStatus.read(folder.state).holdings
    items = sum(
        sum(h.counts.values()) for name, h in presences.items() if name in terms and not terms[name].hold
    )
    memory = psutil.virtual_memory().total
    if items * _BYTES_AN_ITEM > memory:
        raise HashfedError(
            f"{items:,} published items are too many for {memory / 1e9:.1f} GB. Add memory, or have owners "
            "hold."
        )
    return (
        f"{os.cpu_count()} cores and {memory / 1e9:.0f} GB for {items:,} published items. No GPU is needed."
    )


def _database(folder: CoordinatorFolder) -> str:
    if not (url := folder.settings.database):
        return f"SQLite, in {folder.state}."
    check_private(*folder.path.glob(PASSWORD_FILE))
    found, (_, *added) = open_postgres(url, folder.path, "codes").describe(), list_brokers(folder)[0]
    if troubled := [f"{one.address} ({one.state})" for one in added if one.state != SERVING]:
        raise HashfedError(
            f"These added brokers do not serve: {', '.join(troubled)}. Start or certify them, or run "
            "`hashfed coordinator broker remove ADDRESS`."
        )
    return f"{found} Added brokers: {', '.join(one.address for one in added) or 'none'}."


def checkup(path: Path) -> Table:
    folder = CoordinatorFolder(path)
    if not (folder.has_authority or folder.authority_file.exists()) and any(folder.state.glob("broker-*")):
        # The folder of a broker on another machine.
        return examine({"database": lambda: _database(folder)})
    return examine(
        {
            "network": lambda: _network(folder),
            "clock": lambda: _clock(folder),
            "certificates": lambda: _certificates(folder),
            "classes": lambda: _classes(folder),
            "device": lambda: _device(folder),
            "disk": lambda: check_disk(folder.state, folder.check_state),
            "database": lambda: _database(folder),
        }
    )
