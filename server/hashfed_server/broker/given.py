"""Which hits each asker has got lately, so that a preview is never served for a guessed id."""

from collections import defaultdict
from collections.abc import Container, Iterable

from hashfed.search.matches import Match
from hashfed.wire import broker_pb2 as pb

_REMEMBERED = 100_000


class GivenHits:
    """It keeps the hashes of at least an asker's last 100,000 hits that can have previews."""

    def __init__(self) -> None:
        self._hits: defaultdict[str, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))

    def note(self, asker: str, hits: Iterable[Match], owners: Container[str]) -> None:
        if len(latest := self._hits[asker][0]) >= _REMEMBERED:
            self._hits[asker] = (latest := set()), self._hits[asker][0]
        latest.update(hash((hit.owner, *hit.item.key)) for hit in hits if hit.owner in owners)

    def has(self, asker: str, request: pb.PreviewRequest) -> bool:
        return any(hash((request.owner, request.modality, request.id)) in hits for hits in self._hits[asker])
