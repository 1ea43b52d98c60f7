"""A federation of real processes, with TLS on loopback."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import psutil
from joblib import cpu_count

from hashfed.runtime.logs import log
from hashfed_client.link.broker import BrokerLink
from hashfed_sim.local import LocalFederation
from hashfed_sim.runtimes.owners import Links, announce, link_cache, train_cohorts
from hashfed_sim.runtimes.threads import thread_variables
from hashfed_sim.simulation.members import Member
from hashfed_sim.simulation.plan import Plan

# Each training process holds its own copy of torch, and of its data.
_BYTES_A_TRAINER = 2**30


class Processes(LocalFederation):
    def __init__(self, plan: Plan, root: Path) -> None:
        self._plan = plan
        room = psutil.virtual_memory().available // _BYTES_A_TRAINER
        self._trainers = max(1, min(cpu_count() // plan.threads, room))
        super().__init__(root, plan.space, thread_variables(plan.threads), name=plan.config.name)

    def serve(self) -> None:
        super().serve()
        log.info("The coordinator is up, with TLS on 127.0.0.1:%d.", self.coordinator.settings.port)

    def bring_in(self, members: Sequence[Member]) -> None:
        """Have these owners join, and wait until all have trained. Only a few train at once."""
        waiting, training = list(members), list[str]()

        def advance() -> bool:
            for name in list(filter(self.is_ready, training)):
                training.remove(name)
                announce(name, self.owners[name])
            while waiting and len(training) < self._trainers:
                member = waiting.pop(0)
                link_cache(self.admit(member.name, member.settings()), self._plan)
                self.start(member.name)
                training.append(member.name)
                log.info("%s has joined, and is training.", member.name)
            return not training

        self.wait(advance, "training", math.inf)

    def train_cohorts(self) -> None:
        with self.links() as links:
            wait = partial(self.wait, what="a cohort", seconds=math.inf)
            train_cohorts(self._plan, self.coordinator, links, wait)

    @contextmanager
    def links(self) -> Iterator[Links]:
        with ExitStack() as stack:
            yield {
                name: (folder, stack.enter_context(closing(BrokerLink(folder))))
                for name, folder in self.owners.items()
            }


@contextmanager
def run_in_processes(plan: Plan, root: Path) -> Iterator[Links]:
    with Processes(plan, root) as federation:
        federation.serve()
        federation.bring_in(plan.members)
        federation.train_cohorts()
        with federation.links() as links:
            yield links
