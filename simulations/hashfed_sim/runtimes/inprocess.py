"""A federation in this process: the same ServerApp, ClientApp and broker, with no network between them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Message, RecordDict

from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed.storage import write_atomically
from hashfed.trust import certificates
from hashfed_client import identity
from hashfed_client.cohort.files import CohortFiles
from hashfed_client.cohort.supervision import run_job_here
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.attachment import Attachment
from hashfed_client.link.broker import BrokerLink
from hashfed_client.store.space import received_space
from hashfed_client.training.job import train
from hashfed_server.broker.core import Broker
from hashfed_server.flower.app import coordinate
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.settings import Settings
from hashfed_sim.local import COORDINATOR, write_owner
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.grid import DirectGrid
from hashfed_sim.runtimes.owners import Links, announce, link_cache, train_cohorts
from hashfed_sim.runtimes.stub import DirectStub, event_loop
from hashfed_sim.runtimes.work import call_each
from hashfed_sim.simulation.plan import Plan

_POLL_SECONDS = 0.02


def admit(coordinator: CoordinatorFolder, folder: OwnerFolder, name: str, space: CodeSpace) -> None:
    """What `owner join` and the gateway do between them."""
    key, settings = certificates.new_key(), coordinator.settings
    certificate = coordinator.roster.admit(
        coordinator.invite(name).secret,
        certificates.public_pem(key),
        lambda name: coordinator.authority.certify_owner(name, key.public_key(), settings.certificate_days),
    )
    files = {
        identity.KEY_FILE: certificates.key_to_pem(key),
        identity.CERTIFICATE_FILE: certificate,
        identity.AUTHORITY_FILE: coordinator.authority_file.read_bytes(),
    }
    for file, content in files.items():
        write_atomically(folder.state / file, content, private=True)
    identity.Membership(
        federation=settings.name,
        host=settings.hosts[0],
        port=settings.port,
        broker_port=settings.broker_port,
        classes=list(space.classes),
        numbered=space.numbered,
    ).save(folder.state)


@dataclass(frozen=True)
class FolderTraining:
    """The work that `owner run` gives to its training job."""

    folder: OwnerFolder

    def __call__(self, _: Message) -> RecordDict:
        # It would repeat the notes on the data that planning has shown.
        level = log.level
        log.setLevel(logging.WARNING)
        try:
            train(self.folder)
        finally:
            log.setLevel(level)
        return RecordDict()


def _advance_cohorts(folders: list[OwnerFolder]) -> None:
    """The work that `owner run` gives to a child process."""
    for folder in folders:
        store = CohortFiles(folder.state)
        if (attempt := store.current()) and attempt.offers and not store.of(attempt).outcome():
            run_job_here(folder, attempt, 0)


@contextmanager
def run_in_process(plan: Plan, root: Path, engine: Engine) -> Iterator[Links]:
    """The ClientApps and the owners' training run on `engine`, and all else here."""
    coordinator = CoordinatorFolder.create(root / COORDINATOR, Settings(name=plan.config.name), plan.space)
    folders = {member.name: write_owner(root / member.name, member.settings()) for member in plan.members}
    for name, folder in folders.items():
        link_cache(folder, plan)
        admit(coordinator, folder, name, plan.space)
    broker, callers, stop = Broker(coordinator), coordinator.roster.owners(), threading.Event()
    with event_loop() as loop, ThreadPoolExecutor(1 + 2 * len(folders)) as pool, ExitStack() as stack:
        stack.callback(broker.close)
        links, attachments = {}, []
        for name, folder in folders.items():
            stub = DirectStub(broker, loop, callers[name])
            stack.callback(stub.hang_up)
            link = BrokerLink(folder, stub)
            links[name] = folder, link
            attachments.append(Attachment(folder, link, stop))
        grid = DirectGrid(list(folders.values()), engine)
        stack.callback(stop.set)
        workers = [pool.submit(coordinate, grid, coordinator, stop)]
        workers += [pool.submit(work) for one in attachments for work in (one.listen, one.keep_current)]

        def wait(condition: Callable[[], object]) -> None:
            while not condition():
                _advance_cohorts(list(folders.values()))
                grid.check()
                for worker in filter(Future.done, workers):
                    worker.result()
                time.sleep(_POLL_SECONDS)

        wait(lambda: all(map(received_space, folders.values())))
        for name, _ in call_each({name: FolderTraining(folder) for name, folder in folders.items()}, engine):
            announce(name, folders[name])

        train_cohorts(plan, coordinator, links, wait)
        wait(lambda: all(attachment.is_current() for attachment in attachments))
        yield links
