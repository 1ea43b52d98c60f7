"""A search at the broker: who is asked, the scan of the published items, and the merge with the holders'."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hashfed.filters import has_conditions
from hashfed.query import Query
from hashfed.search.matches import Match
from hashfed.trust.policy import PolicyEnforcer
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.queries import held_search
from hashfed_server.broker.given import GivenHits
from hashfed_server.broker.merging import Gaps, Rankings
from hashfed_server.broker.outcomes import note_gaps
from hashfed_server.broker.published import Published
from hashfed_server.broker.rescoring import HeldAnswers
from hashfed_server.broker.scheduling import FairScheduler
from hashfed_server.store.audit import Audit

Ask = Callable[[str, pb.Question, float], Awaitable[pb.Answer]]

# A search of up to this many hits takes less time than handing it to a thread is worth.
_QUICK_HITS = 200
_HITS_A_STEP = 1000


@dataclass
class Audience:
    """The owners that a search goes to, sorted by how each one answers this asker."""

    publishers: frozenset[str] = frozenset()
    names: str = ""
    """The publishers, as the audit log has them."""
    metered: dict[str, pb.Policy] = field(default_factory=dict)
    """The publishers that limit the asker's rate."""
    max_k: dict[str, int] = field(default_factory=dict)
    holders: dict[str, pb.Terms] = field(default_factory=dict)
    previewing: set[str] = field(default_factory=set)
    gaps: Gaps = field(default_factory=dict)


class Searcher:
    def __init__(
        self, published: Published, enforcer: Callable[[str], PolicyEnforcer], ask: Ask, audit: Audit
    ) -> None:
        self.given = GivenHits()
        self._published, self._enforcer, self._ask, self._audit = published, enforcer, ask, audit
        self.scheduler = FairScheduler()
        self._audiences: dict[tuple[str, bool], tuple[Sequence[object], Audience]] = {}

    async def search(self, asker: str, query: Query, members: Mapping[str, object]) -> pb.SearchResponse:
        """`members` is replaced, and never changed, when the roster changes."""
        audience = self._audience(asker, query, members)
        gaps, asked = dict(audience.gaps), {}
        refused = {
            owner: refusal
            for owner, policy in audience.metered.items()
            if (refusal := self._enforcer(owner).refusal(policy, asker, len(query)))
        }
        publishers = audience.publishers.difference(refused) if refused else audience.publishers
        each = query.at_most(query.max_per_owner)
        questions: dict[bool, pb.HeldSearch] = {}
        for owner, terms in audience.holders.items():
            comparable = bool(query.content) and terms.detail_model == query.content[0].model
            if query.match == "content" and not comparable:
                gaps[owner] = pb.GAP_NO_DETAIL
                continue
            if comparable not in questions:
                questions[comparable] = held_search(each if comparable else each.by_class_alone())
            question = pb.Question(asker=asker, search=questions[comparable])
            asked[owner] = asyncio.ensure_future(self._ask(owner, question, query.deadline))

        view, space = self._published.catalog.view(), self._published.catalog.space
        rankings = Rankings(space, query, audience.max_k, view.counts)
        limits, answers = rankings.limits_of(publishers), dict[str, pb.Answer]()
        step = 1 if query.content else max(1, _HITS_A_STEP // query.k)
        parts = [range(start, min(start + step, len(query))) for start in range(0, len(query), step)]
        # The first part is scanned while the holders work. Keeping a whole batch's items would take too much.
        first: list[list[Match]] = []

        def scan_first() -> Iterator[None]:
            first.extend(view.search(query.part(parts[0]), publishers, limits))
            yield from ()

        def finish() -> Iterator[None]:
            held = yield from rankings.rescored(HeldAnswers(space, each, answers))
            for part in parts:
                if part.start:
                    yield
                found = first or view.search(query.part(part), publishers, limits)
                for number, published in zip(part, found, strict=True):
                    best = rankings.add(number, published, held[number])
                    if audience.previewing:
                        self.given.note(asker, best, audience.previewing)
                first.clear()

        quick = len(query) * query.k <= _QUICK_HITS and not (query.content or query.where)
        if asked:
            await self._run(asker, scan_first(), quick)
        for owner, task in asked.items():
            if refusal := (answer := await task).refusal:
                gaps[owner] = refusal if refusal in pb.Gap.values() else pb.GAP_MALFORMED
            elif has_conditions(query.where) and not answer.compared:
                gaps[owner] = pb.GAP_OLD_FILTERS
            else:
                answers[owner] = answer
        await self._run(asker, finish(), quick and not answers)
        for owner in rankings.malformed:
            self._audit.note("refusal", owner, "a malformed answer was dropped")
        gaps |= refused
        searched = " ".join(sorted({*publishers, *answers})) if refused or asked else audience.names
        self._audit.note("search", asker, searched, len(query))
        note_gaps(self._audit, asker, gaps, "a search", len(query))
        return rankings.response(gaps, view.lacking_details(query, publishers))

    async def _run(self, asker: str, steps: Iterator[None], quick: bool) -> None:
        if quick:
            list(steps)
        else:
            await self.scheduler.run(asker, steps)

    def _audience(self, asker: str, query: Query, members: Mapping[str, object]) -> Audience:
        """That of a search of everybody is kept, so a search costs no more for each further publisher."""
        now = members, self._published.terms, self._published.catalog.quantizers
        then, audience = self._audiences.get((asker, query.include_own), ((), None))
        if audience and not query.owners and all(a is b for a, b in zip(now, then, strict=True)):
            return audience
        audience, publishers = Audience(), []
        for owner in query.owners or [name for name in members if name != asker or query.include_own]:
            terms = now[1].get(owner)
            if terms and terms.previews:
                audience.previewing.add(owner)
            if terms and terms.hold:
                audience.holders[owner] = terms
            elif terms is None or owner not in now[2]:
                audience.gaps[owner] = pb.GAP_NOT_READY
            elif self._enforcer(owner).refusal(terms.policy, asker, 0) == pb.GAP_FORBIDDEN:
                audience.gaps[owner] = pb.GAP_FORBIDDEN
            else:
                publishers.append(owner)
                if terms.policy.HasField("queries_per_minute"):
                    audience.metered[owner] = terms.policy
                if (max_k := self._enforcer(owner).max_k(terms.policy, asker)) is not None:
                    audience.max_k[owner] = max_k
        audience.publishers, audience.names = frozenset(publishers), " ".join(sorted(publishers))
        if not query.owners:
            self._audiences[asker, query.include_own] = now, audience
        return audience
