"""`coordinator.yaml`: what an operator may change between runs."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from hashfed.config.loading import Section
from hashfed_server.store.urls import PASSWORD_FILE, split_password

PortNumber = Annotated[int, Field(ge=1, le=65535)]


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _checked_host(host: str) -> str:
    if not (ip_address(host) or re.fullmatch(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,252})", host)):
        raise ValueError(f"{host!r} is not a host. Give a DNS name or an IP address, without a port")
    return host


def _checked_url(url: object) -> str:
    bare, password = split_password(str(url))
    if password:
        raise ValueError(
            f"the URL holds a password, which backups would copy. Move it to PGPASSWORD or {PASSWORD_FILE}"
        )
    return bare


Host = Annotated[str, AfterValidator(_checked_host)]


class Quota(Section):
    """The most that one owner may publish."""

    items: PositiveInt | None = None
    megabytes: Annotated[float, Field(gt=0)] | None = None

    def excess(self, items: int, size: int) -> str:
        """Why there is no room for this many items of this many bytes; nothing if there is."""
        if self.items and items > self.items:
            over = f"{items:,} items, and the federation's quota is {self.items:,}"
        elif self.megabytes and size > self.megabytes * 1e6:
            over = f"{size / 1e6:,.3g} MB, and the federation's quota is {self.megabytes:g} MB"
        else:
            return ""
        return (
            f"This owner would publish at least {over}. Remove some items, set `codes: hold`, or ask the "
            "coordinator to raise `quota`."
        )


class Settings(Section):
    name: Annotated[str, Field(min_length=1, max_length=63)] = "hashfed"
    hosts: Annotated[tuple[Host, ...], Field(min_length=1)] = ("localhost",)
    """The names by which owners reach this machine. Invites carry the first."""
    port: PortNumber = 9443
    broker_port: PortNumber = 9444
    listen: Host | None = None
    certificate_days: Annotated[float, Field(gt=0, le=3650)] = 90
    quota: Quota | None = None
    audit_days: Annotated[float, Field(gt=0)] | None = None
    """Older entries of the audit log are merged into totals."""
    database: Annotated[str, BeforeValidator(_checked_url)] | None = None
    """The PostgreSQL database that holds the state, in place of SQLite files."""
    outage_seconds: Annotated[float, Field(ge=0)] = 60
    """How long a broker that cannot reach that database goes on answering searches."""

    @model_validator(mode="after")
    def _has_two_ports(self) -> Self:
        if self.port == self.broker_port:
            raise ValueError(f"port and broker_port are both {self.port}. Give each its own")
        return self

    @property
    def interface(self) -> str:
        """Where to listen. A coordinator that is known only by loopback names stays on loopback."""
        if self.listen:
            return self.listen
        addresses = [ip_address("127.0.0.1" if host == "localhost" else host) for host in self.hosts]
        if all(address and address.is_loopback for address in addresses):
            return str(addresses[0])
        return "0.0.0.0"
