"""The soak's federation: owners that keep changing, and the searches that check them against a model."""

import random
import time
from collections import Counter
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from hashfed.errors import HashfedError, OutageError
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.space.codespace import CodeSpace
from hashfed.wire.protocol import MAX_K
from hashfed_client.client import connect
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.results import Hit, Scope
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import received_space
from hashfed_sim.local import LocalFederation
from hashfed_sim.soak.model import Listed, OwnerModel

if TYPE_CHECKING:
    from hashfed_sim.postgres import LocalPostgres

CLASSES, PATIENCE_SECONDS = 5, 300
_ROWS, _IDS, _WIDTH = 400, 6_000, 64
_FEATURES, _VECTORS = {"rows": "../data.npz:x"}, {"rows": "../data.npz:v"}
_ROWS_WITH = (
    "SELECT 1 FROM hashfed_codes.items WHERE position(%(content)s IN id || detail) > 0 UNION ALL "
    "SELECT 1 FROM hashfed_codes.change_log WHERE position(%(content)s IN changes) > 0"
)
_LABELS = {"labels": "../data.npz:y", "first_class": 0}
# The holder's limits come last in its file, where a cut loses them first.
OWNERS: dict[str, dict[str, Any]] = {
    "first": {"train": {"features": _FEATURES, "vectors": _VECTORS, **_LABELS}, "detail": "soak-model"},
    "second": {"train": {"features": _FEATURES, **_LABELS}},
    "holder": {
        "items": {"vectors": _VECTORS, "index_by": "labels", **_LABELS},
        "detail": "soak-model",
        "codes": "hold",
        "policy": {"deny": ["second"]},
    },
}


class World:
    def __init__(
        self, federation: LocalFederation, space: CodeSpace, seed: int, server: "LocalPostgres | None"
    ) -> None:
        self.federation, self.space, self.server = federation, space, server
        self.random, self._rng = random.Random(seed), np.random.default_rng(seed)
        self.models = {name: OwnerModel(name) for name in OWNERS}
        self.acknowledged: Counter[str] = Counter()
        self.compared: Counter[str] = Counter()
        self.failures: list[str] = []
        self._class_codes = [code.tobytes() for code in space.encode_labels(np.eye(CLASSES, dtype=bool))]

    def start(self) -> None:
        federation, labels = self.federation, np.arange(_ROWS) % CLASSES
        federation.serve()
        if self.server:
            federation.add_broker()
        vectors = self._rng.normal(size=(_ROWS, _WIDTH))
        np.savez(federation.root / "data.npz", x=self._features(labels), y=labels, v=vectors)
        for name, settings in OWNERS.items():
            for row, label in enumerate(labels):
                self.models[name].put(("rows", str(row)), self._class_codes[label])
                self.models[name].vectors |= (
                    {("rows", str(row)): vectors[row]} if "detail" in settings else {}
                )
            federation.admit(name, settings)
            federation.start(name)
        federation.wait(lambda: all(map(received_space, federation.owners.values())), "the code space")

    def _features(self, labels: Any) -> Any:
        return self._rng.normal(size=(len(labels), 8)) + labels[:, None]

    def change(self, name: str) -> None:
        """Store many additions and removals, and leave their delivery to others."""
        folder, model, count = (
            self.federation.owners[name],
            self.models[name],
            self.random.choice([3, 100, 3_000]),
        )
        added = [
            Item("added", f"{name} {number}", self.random.randbytes(self.space.bits // 8), CLASSES)
            for number in self.random.sample(range(_IDS), count)
        ]
        removed = [f"{name} {number}" for number in self.random.sample(range(_IDS), count // 2)]
        collection = Collection(folder)
        with locked(folder.edit_lock):
            collection.add([(None, added)])
            collection.remove(removed)
        for item in added:
            model.put(item.key, item.code)
        for item_id in removed:
            model.remove(("added", item_id))

    def use(self, name: str) -> None:
        """Add an item with its vector, label one and remove one, through the client, once the owner can."""
        folder, model, collection = (
            self.federation.owners[name],
            self.models[name],
            Collection(self.federation.owners[name]),
        )
        has_detail = "detail" in OWNERS[name]
        if not collection.trained() or (has_detail and not collection.detail_record()):
            return
        first, second = self._rng.integers(CLASSES, size=2).tolist()
        new, vector = ("rows", f"new {self.random.getrandbits(48)}"), self._rng.normal(size=_WIDTH)
        relabelled, gone = self.random.sample([key for key in model.codes if key[0] == "rows"], 2)
        features = self._features(np.array([first])) if "train" in OWNERS[name] else None
        with connect(folder.path) as client:
            for step in (
                lambda: client.add(
                    [new[1]], features, labels=[first], vectors=vector if has_detail else None
                ),
                lambda: client.label([relabelled[1]], [second]),
                lambda: client.remove([gone[1]]),
            ):
                try:
                    step()
                except HashfedError as error:
                    if "The change is stored here" not in str(error):
                        raise
        model.put(new, self._class_codes[first])
        model.vectors |= {new: vector} if has_detail else {}
        model.put(relabelled, self._class_codes[second])
        model.remove(gone)

    def deliver(self, name: str) -> None:
        folder = self.federation.owners[name]
        try:
            with closing(BrokerLink(folder)) as link:
                publish(folder, Collection(folder), link)
        except HashfedError:
            return
        if "codes" not in OWNERS[name] and Collection(folder).trained():
            self.acknowledged[name] += 1
            self.models[name].in_flight.clear()
            batches = self.federation.coordinator.codes.live_items(name)
            with suppress(OutageError):
                if {item.key: item.code for batch in batches for item in batch} != self.models[name].codes:
                    self.failures.append(f"{name}: an acknowledged change is not on the broker's disk.")

    def search(self, asker: str, owner: str, k: int = MAX_K, **query: Any) -> list[Hit]:
        """Every page; nothing where the search fails, as it may during a fault."""
        hits: list[Hit] = []
        with connect(self.federation.owners[asker].path) as client, suppress(HashfedError):
            after, scope = None, Scope(owners=owner, deadline=30)
            while True:
                (page,) = client.search(k=k, scope=scope, after=after, **query)
                hits += page.hits
                if (after := page.next) is None or k < MAX_K:
                    break
        return hits

    def on_brokers_disk(self, content: bytes) -> bool:
        """In PostgreSQL only the rows count, since hashfed cannot erase its files."""
        if self.server:
            with self.server.connect(self.federation.coordinator.database.name) as connection:
                return bool(connection.execute(_ROWS_WITH, {"content": content}).fetchone())
        for file in self.federation.coordinator.state.glob("codes.db*"):
            with suppress(FileNotFoundError):
                if content in file.read_bytes():
                    return True
        return False

    def check_safety(self) -> None:
        """What must hold at every moment, even while changes are on their way."""
        if self.search("second", "holder", classes="0") or self.on_brokers_disk(b"holder 1"):
            self.failures.append("holder: its items were disclosed.")
        for name, model in self.models.items():
            hits = _listed(self.search("first", name, classes="0"))
            if len({key for key, _ in hits}) < len(hits) and not model.in_flight:
                self.failures.append(f"{name}: a search gave an item twice.")
            if wrong := [hit for hit in hits if not model.may_show(hit)]:
                self.failures.append(f"{name}: a search gave {len(wrong):,} items that it should not have.")

    def settle(self) -> dict[str, list[Listed]]:
        """Wait until searches give just what the model says, and return what they gave."""
        found, label = {}, self.random.randrange(CLASSES)
        for name, model in self.models.items():
            expected, deadline = model.ranking(self.space, label), time.monotonic() + PATIENCE_SECONDS
            while True:
                found[name] = _listed(self.search("first", name, classes=str(label)))
                if found[name] == expected and self._content_agrees(model):
                    break
                if time.monotonic() > deadline:
                    self.failures.append(f"{name}: searches never came to give what the model does.")
                    break
                self.federation.check_running()
                time.sleep(0.5)
            model.in_flight.clear()
            self.compared[name] += 1
        return found

    def _content_agrees(self, model: OwnerModel) -> bool:
        if not model.vectors:
            return True
        key = self.random.choice(list(model.vectors))
        hits = _listed(self.search("first", model.name, vectors=model.vectors[key], match="content"))
        return bool(hits) and hits[0][0] == key and sorted(key for key, _ in hits) == sorted(model.vectors)


def _listed(hits: list[Hit]) -> list[Listed]:
    return [((hit.modality, hit.id), hit.code) for hit in hits]
