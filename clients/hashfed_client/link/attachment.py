"""A running owner's standing connection to each broker."""

import threading
import time
from queue import SimpleQueue

from hashfed.config.owner import OwnerConfig
from hashfed.errors import DamageError, HashfedError
from hashfed.runtime.logs import Once, log
from hashfed.space.codespace import CodeSpace
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import FIRST_BROKER, MAX_MESSAGE_BYTES
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError, read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.holding import Holder
from hashfed_client.link.publishing import publish
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Head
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
        self._outboxes: dict[str, Outbox] = {}
        """Those of the open streams, by broker."""
        self._listeners: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()
        self._lasting_failure: HashfedError | None = None
        self._published: tuple[set[Outbox], Head, OwnerConfig, CodeSpace | None] | None = None

    def is_current(self) -> bool:
        """Whether searches see everything in the collection."""
        state = set(self._outboxes.values()), self._collection.head()
        return self._published is not None and self._published[:2] == state

    def listen(self) -> None:
        for _ in range(_ANSWERERS):
            threading.Thread(target=self._answer_questions, daemon=True).start()
        try:
            self._listen_to(FIRST_BROKER)
        finally:
            for _ in range(_ANSWERERS):
                self._questions.put(None)
        if self._lasting_failure:
            raise self._lasting_failure

    def _listen_to(self, broker: str) -> None:
        trouble = Once()
        while not (self._stop.is_set() or self._lasting_failure) and broker in self._link.brokers():
            try:
                self._listen_to_added()
                self._hear_one_stream(broker, trouble)
            except (ShutOutError, DamageError) as failure:
                self._lasting_failure = failure
                return
            except HashfedError as error:
                if not self._stop.is_set():
                    trouble.warn(f"{error} Still trying.")
            self._stop.wait(_RETRY_SECONDS)

    def _listen_to_added(self) -> None:
        with self._lock:
            for broker in set(self._link.brokers()) - {FIRST_BROKER}:
                if not (broker in self._listeners and self._listeners[broker].is_alive()):
                    self._listeners[broker] = threading.Thread(
                        target=self._listen_to, args=[broker], daemon=True
                    )
                    self._listeners[broker].start()

    def _hear_one_stream(self, broker: str, trouble: Once) -> None:
        outbox: Outbox = SimpleQueue()
        try:
            for question in self._link.attach(iter(outbox.get, None), broker):
                if question.WhichOneof("kind"):
                    self._questions.put((question, time.monotonic() + question.seconds, outbox))
                else:
                    self._outboxes[broker] = outbox
                    trouble.clear()
                    self._listen_to_added()
        finally:
            self._outboxes.pop(broker, None)
            outbox.put(None)

    def keep_current(self) -> None:
        trouble = Once()
        while not self._stop.wait(_TICK_SECONDS):
            try:
                if outboxes := set(self._outboxes.values()):
                    try:
                        if self._link.renew_if_due():
                            log.info("Renewed the certificate.")
                    finally:
                        # Only the coordinator's own machine can renew, and uploads go on without it.
                        self._catch_up(outboxes)
                    trouble.clear()
            except (ShutOutError, DamageError):
                raise
            except HashfedError as error:
                if not self._stop.is_set():
                    trouble.warn(f"{error} Still trying.")
                self._stop.wait(2 * _RETRY_SECONDS)

    def _catch_up(self, outboxes: set[Outbox]) -> None:
        # A new stream may lead to a restored broker, so it counts as a change too.
        config = read_config(self._folder)
        state = outboxes, self._collection.head(), config, received_space(self._folder)
        if state == self._published:
            return
        publish(self._folder, self._collection, self._link)
        if config.codes == "hold" and (catalog := self._holder.catalog()):
            counts = pb.Answer(counts=catalog.counts(self._holder.name))
            for outbox in outboxes:
                outbox.put((counts, "item counts", "coordinator"))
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
