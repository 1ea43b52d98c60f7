"""The broker without gRPC: its core runs in a thread, and owners call it as they would call a stub."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from hashfed.wire import broker_pb2 as pb
from hashfed_server.broker.core import Broker
from hashfed_server.store.roster import Owner


@contextmanager
def event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """A loop in a thread of its own. Leaving cancels whatever still runs in it."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    ended = asyncio.Event()

    async def idle() -> None:
        started.set_result(asyncio.get_running_loop())
        await ended.wait()

    thread = threading.Thread(target=asyncio.run, args=(idle(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        started.result().call_soon_threadsafe(ended.set)
        thread.join()


class DirectStub:
    """One owner's way to the broker."""

    def __init__(self, broker: Broker, loop: asyncio.AbstractEventLoop, caller: Owner) -> None:
        self._broker = broker
        self._loop = loop
        self._caller = caller
        self._questions: SimpleQueue[pb.Question | None] = SimpleQueue()
        self.Search = self._unary(broker.search, reading=True)
        self.Sync = self._unary(broker.sync)
        self.Preview = self._unary(broker.preview, reading=True)
        self.Members = self._unary(broker.members, reading=True)
        self.Leave = self._unary(broker.leave)
        self.Renew = self._unary(broker.renew)

    def Attach(self, answers: Iterator[pb.Answer], **_: object) -> Iterator[pb.Question]:
        inbox: asyncio.Queue[pb.Answer] = asyncio.Queue()

        def forward() -> None:
            for answer in answers:
                self._loop.call_soon_threadsafe(inbox.put_nowait, answer)

        async def received() -> AsyncIterator[pb.Answer]:
            while True:
                yield await inbox.get()

        async def relay() -> None:
            async for question in self._broker.attach(self._caller, received()):
                self._questions.put(question)

        threading.Thread(target=forward, daemon=True).start()
        relaying = asyncio.run_coroutine_threadsafe(relay(), self._loop)
        try:
            yield from iter(self._questions.get, None)
        finally:
            relaying.cancel()

    def hang_up(self) -> None:
        self._questions.put(None)

    def _unary(
        self, method: Callable[[Owner, Any], Coroutine[Any, Any, Any]], *, reading: bool = False
    ) -> Callable[..., Any]:
        async def handle(request: Any) -> Any:
            if self._broker.is_shared:
                await self._broker.receive(self._caller.public_key, reading=reading)
            return await method(self._caller, request)

        def call(request: Any, **_: object) -> Any:
            return asyncio.run_coroutine_threadsafe(handle(request), self._loop).result()

        return call
