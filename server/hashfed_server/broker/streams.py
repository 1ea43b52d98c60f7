"""The broker's end of the stream that an owner keeps open."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from itertools import count, islice

from hashfed.errors import HashfedError
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_MODALITIES

_MOST_WAITING = 256


class Stream:
    """Questions are numbered within one stream, so an owner can answer only its own."""

    def __init__(self, public_key: bytes) -> None:
        self.public_key = public_key
        self.counts: dict[str, int] = {}
        self._numbers = count(1)
        self._outbox: asyncio.Queue[pb.Question | None] = asyncio.Queue()
        self._waiting: dict[int, asyncio.Future[pb.Answer]] = {}
        self._closed = False
        self._reason: HashfedError | None = None

    async def ask(self, question: pb.Question, seconds: float) -> pb.Answer:
        """The owner's answer, or a refusal that says why there is none."""
        if self._closed:
            return pb.Answer(refusal=pb.GAP_OFFLINE)
        if self._outbox.qsize() >= _MOST_WAITING:
            return pb.Answer(refusal=pb.GAP_LATE)
        question.number = number = next(self._numbers)
        question.seconds = seconds
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._outbox.put_nowait(question)
        try:
            async with asyncio.timeout(seconds):
                return await self._waiting[number]
        except TimeoutError:
            return pb.Answer(refusal=pb.GAP_LATE)
        finally:
            del self._waiting[number]

    def announce(self, brokers: Sequence[str]) -> None:
        """Confirm that the stream is open, and name the added brokers."""
        self._outbox.put_nowait(pb.Question(brokers=brokers))

    async def questions(self) -> AsyncIterator[pb.Question]:
        while question := await self._outbox.get():
            if not question.number or question.number in self._waiting:
                yield question
        if self._reason:
            raise self._reason

    async def listen(self, answers: AsyncIterator[pb.Answer]) -> None:
        try:
            async for answer in answers:
                if not answer.number:
                    self.counts = {name[:63]: n for name, n in islice(answer.counts.items(), MAX_MODALITIES)}
                elif (waiting := self._waiting.get(answer.number)) and not waiting.done():
                    waiting.set_result(answer)
        finally:
            self.close()

    def close(self, reason: HashfedError | None = None) -> None:
        if self._closed:
            return
        self._closed, self._reason = True, reason
        self._outbox.put_nowait(None)
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(pb.Answer(refusal=pb.GAP_OFFLINE))
