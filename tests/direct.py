"""A federation with the real broker and real owners, but no socket, process or Flower."""

import threading
from contextlib import ExitStack, contextmanager

from hashfed_client.client import Client
from hashfed_client.link.attachment import Attachment
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import receive_space
from hashfed_server.broker.core import Broker
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.moving import chosen_database
from hashfed_server.settings import Settings
from hashfed_sim.local import free_ports, wait_for, write_owner
from hashfed_sim.runtimes.inprocess import admit
from hashfed_sim.runtimes.stub import DirectStub, event_loop


class DirectFederation:
    def __init__(self, root, space, loop, stack, database=None, **settings):
        self.root, self.space, self._loop, self._stack = root, space, loop, stack
        # Commands that look for the coordinator must find nobody, so its ports are unused ones.
        port, broker_port = free_ports(2)
        with chosen_database(database, root / "coordinator") as url:
            settings = Settings(
                hosts=["127.0.0.1"], port=port, broker_port=broker_port, database=url, **settings
            )
            self.coordinator = CoordinatorFolder.create(root / "coordinator", settings, space)
        self.broker = Broker(self.coordinator)
        self.folders = {}

    def admit(self, name, **config):
        folder = self.folders[name] = write_owner(self.root / name, {"name": name, **config})
        admit(self.coordinator, folder, name, self.space)
        receive_space(folder, self.space)
        return folder

    def configure(self, name, **config):
        write_owner(self.root / name, {"name": name, **config})
        self.publish(name)

    def stub(self, name):
        return DirectStub(self.broker, self._loop, self.broker.identify(self.key(name)))

    def key(self, name):
        return self.coordinator.roster.owners()[name].public_key

    def link(self, name):
        return BrokerLink(self.folders[name], self.stub(name))

    def client(self, name):
        return Client(self.folders[name], self.link(name))

    def publish(self, name):
        publish(self.folders[name], Collection(self.folders[name]), self.link(name))

    def attach(self, name):
        """Answer the broker's questions for this owner, until the federation ends."""
        stub, stop = self.stub(name), threading.Event()
        link = BrokerLink(self.folders[name], stub)
        thread = threading.Thread(target=Attachment(self.folders[name], link, stop).listen, daemon=True)
        thread.start()
        self._stack.callback(stub.hang_up)
        self._stack.callback(stop.set)
        wait_for(lambda: any(m.online and m.name == name for m in link.members()), name, {}, 30)

    def restart_broker(self):
        self.broker = Broker(self.coordinator)


@contextmanager
def direct_federation(root, space, database=None, **settings):
    with event_loop() as loop, ExitStack() as stack:
        yield DirectFederation(root, space, loop, stack, database, **settings)
