"""A search at the broker: who is asked, the scan of the published items, and the merge with the holders'."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hashfed.filters import has_conditions
from hashfed.query import Query
from hashfed.search.matches import Match
from hashfed.trust.policy import Allowances, RateLimits, allows, max_k_for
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
# A query's scan takes its time however few hits it asks for.
_LEAST_HITS_COUNTED = 10


class Audience(NamedTuple):
    """The owners that a search goes to, sorted by how each one answers this asker."""

    publishers: frozenset[str]
    names: str
    """The publishers, as the audit log has them."""
    rates: RateLimits
    max_k: Mapping[str, int]
    holders: Mapping[str, pb.Terms]
    previewing: set[str]
    gaps: Gaps


class Searcher:
    def __init__(self, published: Published, ask: Ask, audit: Audit) -> None:
        self.given = GivenHits()
        self._published, self._ask, self._audit = published, ask, audit
        self._allowances: dict[str, Allowances] = {}
        self.scheduler = FairScheduler()
        self._audiences: dict[tuple[str, bool], tuple[Sequence[object], Audience]] = {}

    async def search(self, asker: str, query: Query, members: Mapping[str, object]) -> pb.SearchResponse:
        """`members` is replaced, and never changed, when the roster changes."""
        audience = self._audience(asker, query, members)
        gaps, asked = dict(audience.gaps), {}
        refused = self._allowances[asker].charge(audience.rates, len(query))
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
        cost = max(query.k, _LEAST_HITS_COUNTED)
        step = 1 if query.content else max(1, _HITS_A_STEP // cost)
        parts = [range(start, min(start + step, len(query))) for start in range(0, len(query), step)]
        # The first part is scanned while the holders work. Keeping a whole batch's items would take too much.
        first: list[list[Match]] = []

        def scan_first() -> Iterator[None]:
            first.extend(view.search(query.part(parts[0]), publishers, limits))
            yield from ()

        def finish() -> Iterator[None]:
            held = yield from rankings.rescored(HeldAnswers(space, query, answers))
            for part in parts:
                if part.start:
                    yield
                found = first or view.search(query.part(part), publishers, limits)
                for number, published in zip(part, found, strict=True):
                    best = rankings.add(number, published, held[number])
                    if audience.previewing:
                        self.given.note(asker, best, audience.previewing)
                first.clear()

        quick = len(query) * cost <= _QUICK_HITS and not (query.content or query.where)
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
        gaps |= dict.fromkeys(refused, pb.GAP_RATE_LIMITED)
        searched = " ".join(sorted({*publishers, *answers})) if refused or asked else audience.names
        self._audit.note("search", asker, searched, len(query))
        if gaps:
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
        policies, holders, previewing, gaps = {}, {}, set(), Gaps()
        for owner in query.owners or [name for name in members if name != asker or query.include_own]:
            terms = now[1].get(owner)
            if terms and terms.previews:
                previewing.add(owner)
            if terms and terms.hold:
                holders[owner] = terms
            elif terms is None or owner not in now[2]:
                gaps[owner] = pb.GAP_NOT_READY
            elif allows(terms.policy, owner, asker):
                policies[owner] = terms.policy
            else:
                gaps[owner] = pb.GAP_FORBIDDEN
        rates = self._allowances.setdefault(asker, Allowances(asker)).limits(policies)
        max_k = {
            o: most for o, policy in policies.items() if (most := max_k_for(policy, o, asker)) is not None
        }
        names = " ".join(sorted(policies))
        audience = Audience(frozenset(policies), names, rates, max_k, holders, previewing, gaps)
        if not query.owners:
            self._audiences[asker, query.include_own] = now, audience
        return audience
