"""What a broker that shares its database tells the other brokers, and learns of them."""

from hashfed.wire.protocol import FIRST_BROKER
from hashfed_server.authority import brokers
from hashfed_server.broker.metrics import BrokerStatus
from hashfed_server.folder import CoordinatorFolder


class Peers:
    def __init__(self, folder: CoordinatorFolder, address: str) -> None:
        self._folder, self._address = folder, address
        self.addresses: list[str] = []
        """Those of the added brokers that have ever served."""
        self.attached: set[str] = set()
        """The owners that have a stream open to another broker."""
        self.quota = folder.settings.quota
        """The first broker's, so that one quota holds for the whole federation."""
        if folder.database.is_shared and address == FIRST_BROKER:
            folder.brokers.register(address)
        self.exchange(None)

    def exchange(self, own: BrokerStatus | None) -> None:
        if not self._folder.database.is_shared:
            return
        if own:
            self._folder.brokers.report(self._address, own.model_dump_json())
        records = self._folder.brokers.all()
        known = {name: BrokerStatus.parse(one.status) for name, one in records.items() if one.status}
        self.addresses = [name for name in known if name != FIRST_BROKER]
        others = [status for name, status in known.items() if name != self._address and status.is_fresh]
        self.attached = {name for status in others for name, one in status.holdings.items() if one.online}
        if self._address != FIRST_BROKER and FIRST_BROKER in known:
            self.quota = known[FIRST_BROKER].quota
        if self._folder.has_authority:
            brokers.renew_due(self._folder, records.values())
