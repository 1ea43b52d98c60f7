"""The brokers that share a PostgreSQL database: their certificates, and what each last said of itself."""

from dataclasses import dataclass

import sqlalchemy as sa
from cryptography import x509

from hashfed.errors import HashfedError, did_you_mean
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.statements import upsert
from hashfed.trust import certificates
from hashfed.wire.protocol import FIRST_BROKER
from hashfed_server.store.audit import COORDINATOR, record

_brokers = sa.table("brokers", *map(sa.column, ("address", "public_key", "certificates", "status")))


@dataclass(frozen=True)
class BrokerRecord:
    address: str
    public_key: bytes | None
    """The key that it last asked to have certified."""
    certificates: bytes | None
    """Its own, and then its authority's."""
    status: str | None
    """The JSON of its last `BrokerStatus`."""

    def chain(self) -> list[x509.Certificate]:
        return x509.load_pem_x509_certificates(self.certificates) if self.certificates else []


class Brokers:
    def __init__(self, database: BaseDatabase) -> None:
        self._database = database

    def all(self) -> dict[str, BrokerRecord]:
        with self._database.reading() as connection:
            return {row.address: BrokerRecord(*row) for row in sorted(connection.execute(_brokers.select()))}

    def get(self, address: str) -> BrokerRecord:
        added = {name: found for name, found in self.all().items() if name != FIRST_BROKER}
        if address not in added:
            raise HashfedError(
                f"No added broker has the address {address[:300]!r}.{did_you_mean(address, added)} "
                "`hashfed coordinator status` lists them."
            )
        return added[address]

    def register(self, address: str, public_key: bytes | None = None) -> None:
        with self._database.writing("brokers") as connection:
            insert = upsert(connection.dialect.name, _brokers).values(address=address, public_key=public_key)
            connection.execute(
                insert.on_conflict_do_update(index_elements=["address"], set_={"public_key": public_key})
            )

    def report(self, address: str, status: str) -> None:
        with self._database.writing(address or "first broker") as connection:
            connection.execute(_brokers.update().where(_brokers.c.address == address).values(status=status))

    def certify(self, address: str, certificate: x509.Certificate, authority: x509.Certificate) -> None:
        chain = certificates.to_pem(certificate) + certificates.to_pem(authority)
        with self._database.writing() as connection:
            connection.execute(
                _brokers.update().where(_brokers.c.address == address).values(certificates=chain)
            )
            key = certificates.fingerprint(certificate)
            record(connection, "broker", COORDINATOR, f"certified {address} with key {key}")

    def remove(self, address: str) -> None:
        self.get(address)
        with self._database.writing() as connection:
            connection.execute(_brokers.delete().where(_brokers.c.address == address))
            record(connection, "broker", COORDINATOR, f"removed {address}")
