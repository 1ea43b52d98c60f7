"""Flower's simulation engine, which runs ClientApps on Ray: on this machine, or on an existing cluster."""

import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, cast
from unittest.mock import patch

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hashfed.errors import HashfedError
from hashfed_sim.runtimes.engine import Engine, run_client_app
from hashfed_sim.runtimes.threads import thread_variables

T = TypeVar("T")
R = TypeVar("R")

_LOCAL = "local"
_CONNECT_SECONDS = 5


def check_ray(address: str | None) -> None:
    """Ray itself would retry for minutes where nothing answers."""
    if find_spec("ray") is None:
        raise HashfedError("`--runtime ray` needs Ray. Install it: pip install 'hashfed[simulation]'.")
    if address not in (None, _LOCAL, "auto"):
        host, _, port = str(address).rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, ValueError, OverflowError) as error:
            raise HashfedError(
                f"No Ray cluster answers at {address}. Give its head's HOST:PORT with --ray-address, on a "
                "machine of that cluster, or leave that out to start Ray here."
            ) from error


@contextmanager
def privately(on_loopback: bool) -> Iterator[None]:
    """For starting Ray, which reads these variables when it is first imported."""
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
    # Ray's workers would otherwise get next to no time on a machine that has other work.
    variables["RAY_worker_niceness"] = "0"
    if on_loopback:
        # Despite its name, this makes a node take 127.0.0.1 on any system, without asking for a route.
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # The dashboard's process starts even with the dashboard and the statistics off, and at once asks three
    # clouds' metadata services where it is. No setting stops that, and nothing here needs the process.
    with patch.dict(os.environ, variables), patch("ray._private.node.Node.start_api_server"):
        yield


@contextmanager
def connected(address: str | None, threads: int) -> Iterator[int]:
    """Yields how many of Ray's CPUs to ask for, for work with so many `threads`."""
    address = address or _LOCAL
    with privately(address == _LOCAL or address.startswith(("127.", "localhost:"))):
        import ray

        # The path has the folders of the user's own recipes and strategies.
        path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        try:
            ray.init(
                address,
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": thread_variables(threads) | {"PYTHONPATH": path}},
            )
        except (ConnectionError, RuntimeError) as error:
            raise HashfedError(f"Ray cannot start or be joined: {error} Check --ray-address.") from error
        try:
            most = max(int(node["Resources"].get("CPU", 0)) for node in cast(Any, ray).nodes())
            if not most:
                raise HashfedError(f"The Ray cluster at {address} has no CPUs for work. Add a node.")
            yield min(threads, most)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), HashfedError):
                raise cause from None
            raise HashfedError(
                f"Ray could not finish the work: {error}\nEvery node needs memory to spare, this hashfed, "
                "and your own modules at the same paths. The same command goes on from the finished runs."
            ) from error
        finally:
            ray.shutdown()


class RayEngine(Engine):
    """Flower's pool of ClientApp actors, as many as the cluster has room for.

    Flower's own loop around the pool is left out: its node ids and its order of replies are random.
    """

    def __init__(self, cpus: int) -> None:
        from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

        self._backend = RayBackend({"client_resources": {"num_cpus": cpus, "num_gpus": 0.0}})
        self._backend.build(lambda: cast(ClientApp, run_client_app))
        self._idle = threading.Semaphore(self._backend.num_workers)

    def handle(self, message: Message, context: Context) -> Message:
        context.node_config["partition-id"] = context.node_id
        with self._idle:
            reply, _ = self._backend.process_message(message, context)
        return reply

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        pool = ThreadPoolExecutor(self._backend.num_workers)
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(tasks: Iterable[Callable[[Engine], R]], cpus: int) -> Iterator[tuple[int, R]]:
    """Each task's number and result, as they finish. A task has one worker, where its ClientApps run too."""
    import ray

    remote: Any = ray.remote(num_cpus=cpus)(lambda task: task(Engine()))
    waiting, running = enumerate(tasks), dict[Any, int]()
    while True:
        # A task holds its rows, so only a few are sent ahead.
        room = 1 + int(cast(Any, ray).cluster_resources().get("CPU", 0)) // cpus
        running |= {remote.remote(task): n for n, task in islice(waiting, max(0, room - len(running)))}
        if not running:
            return
        (done,), _ = ray.wait(list(running))
        yield running.pop(done), ray.get(done)
