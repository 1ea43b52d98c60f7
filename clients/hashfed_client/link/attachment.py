"""A running owner's standing connection to the broker."""

import threading
import time
from queue import SimpleQueue

from hashfed.config.owner import OwnerConfig
from hashfed.errors import DamageError, HashfedError
from hashfed.runtime.logs import Once, log
from hashfed.space.codespace import CodeSpace
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_MESSAGE_BYTES
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError, read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.holding import Holder
from hashfed_client.link.publishing import publish
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection, Head
from hashfed_client.store.space import received_space

_RETRY_SECONDS = 1.0
_TICK_SECONDS = 0.5
# More than one, so that a large batch does not keep other askers waiting.
_ANSWERERS = 3

Outbox = SimpleQueue[tuple[pb.Answer, str, str] | None]


class Attachment:
    """Run `listen` and `keep_current` in a thread each. They end on `stop`, or raise what cannot pass."""

    def __init__(self, folder: OwnerFolder, link: BrokerLink, stop: threading.Event) -> None:
        self._folder = folder
        self._link = link
        self._stop = stop
        self._collection = Collection(folder)
        self._holder = Holder(folder, self._collection, read_identity(folder).name)
        self._questions: SimpleQueue[tuple[pb.Question, float, Outbox] | None] = SimpleQueue()
        self._outbox: Outbox | None = None
        self._published: tuple[Outbox, Head, OwnerConfig, CodeSpace | None] | None = None

    def is_current(self) -> bool:
        """Whether searches see everything in the collection."""
        return self._published is not None and self._published[:2] == (
            self._outbox,
            self._collection.head(),
        )

    def listen(self) -> None:
        trouble = Once()
        for _ in range(_ANSWERERS):
            threading.Thread(target=self._answer_questions, daemon=True).start()
        try:
            while not self._stop.is_set():
                try:
                    self._hear_one_stream(trouble)
                except (ShutOutError, DamageError):
                    raise
                except HashfedError as error:
                    if not self._stop.is_set():
                        trouble.warn(f"{error} Still trying.")
                self._stop.wait(_RETRY_SECONDS)
        finally:
            for _ in range(_ANSWERERS):
                self._questions.put(None)

    def _hear_one_stream(self, trouble: Once) -> None:
        outbox: Outbox = SimpleQueue()
        try:
            for question in self._link.attach(iter(outbox.get, None)):
                if question.WhichOneof("kind"):
                    self._questions.put((question, time.monotonic() + question.seconds, outbox))
                else:
                    self._outbox = outbox
                    trouble.clear()
        finally:
            self._outbox = None
            outbox.put(None)

    def keep_current(self) -> None:
        trouble = Once()
        while not self._stop.wait(_TICK_SECONDS):
            try:
                if outbox := self._outbox:
                    self._catch_up(outbox)
                    trouble.clear()
            except (ShutOutError, DamageError):
                raise
            except HashfedError as error:
                if not self._stop.is_set():
                    trouble.warn(f"{error} Still trying.")
                self._stop.wait(2 * _RETRY_SECONDS)

    def _catch_up(self, outbox: Outbox) -> None:
        if self._link.renew_if_due():
            log.info("Renewed the certificate.")
        # A new stream may lead to a restored broker, so it counts as a change too.
        config = read_config(self._folder)
        state = outbox, self._collection.head(), config, received_space(self._folder)
        if state == self._published:
            return
        publish(self._folder, self._collection, self._link)
        if config.codes == "hold" and (catalog := self._holder.catalog()):
            outbox.put((pb.Answer(counts=catalog.counts(self._holder.name)), "item counts", "coordinator"))
        self._published = state

    def _answer_questions(self) -> None:
        trouble = Once()
        for question, deadline, outbox in iter(self._questions.get, None):
            if time.monotonic() > deadline:
                continue
            asker = question.asker[:63]
            try:
                answer = self._holder.answer(question)
            except Exception as error:
                # Whatever another owner asks for, even a damaged picture, this one carries on.
                trouble.warn(f"Cannot answer {asker}. {error}")
                answer = pb.Answer(refusal=pb.GAP_NOT_READY)
            answer.number = question.number
            if answer.ByteSize() > MAX_MESSAGE_BYTES:
                answer = pb.Answer(number=question.number, refusal=pb.GAP_TOO_LARGE)
            kind = "refusals" if answer.refusal else "hits" if question.HasField("search") else "previews"
            outbox.put((answer, "hits with detail codes" if answer.quantizers else kind, asker))
