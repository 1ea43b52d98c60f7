"""The catalog against a reference that scores every item and shares none of its search code."""

from collections import Counter
from dataclasses import replace
from functools import cache
from hashlib import blake2b
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashfed import CodeSpace
from hashfed.items import Item, ItemBatch
from hashfed.query import ClassWeights, Query, filter_of
from hashfed.search import catalog as catalogs
from hashfed.search import plan, snapshots
from hashfed.search.catalog import Catalog
from hashfed.search.kernel import library
from hashfed.search.matches import Match
from hashfed.space.revisions import with_classes

SHAPES = [(2, 8), (8, 8), (30, 8), (5, 24), (21, 64), (63, 64), (100, 64), (12, 136), (40, 1024)]


@cache
def revisions(classes, bits, start="separated"):
    first = CodeSpace.build(classes, bits, start=start)
    return first, first.add_classes(["late", "later"])


def make_query(space, rows, classes=None, modalities=(), where=None, **options):
    weights = ClassWeights.of(space, rows, classes and with_classes(space, classes))
    return Query(weights, modalities=frozenset(modalities), where=filter_of(where), **options)


def matches(catalog, query, *whose):
    return catalog.view().search(query, *whose)


def probabilities(rng, space, count):
    return rng.dirichlet(np.full(len(space.classes), 0.1), count)


def some_codes(rng, space, count, kind):
    if kind == "random":
        return rng.integers(0, 256, (count, space.bits // 8), np.uint8)
    if kind == "labels":
        return space.encode_labels(rng.integers(2, size=(count, 1)) == np.arange(len(space.classes)))
    return space.encode(probabilities(rng, space, count))


def signs(codes):
    return np.unpackbits(codes, axis=-1).astype(int) * 2 - 1


class Reference:
    def __init__(self):
        self.items = {}

    def put(self, owner, batch):
        for item, code in zip(batch.items(), signs(batch.codes), strict=True):
            digest = blake2b(f"{owner}/{item.modality}/{item.id}".encode(), digest_size=8).digest()
            self.items[owner, item.modality, item.id] = (
                Match(0, int.from_bytes(digest, "little"), owner, item),
                code,
            )

    def remove(self, owner, modality, ids):
        return sum(self.items.pop((owner, modality, id), None) is not None for id in ids)

    def drop(self, owner):
        self.items = {key: value for key, value in self.items.items() if key[0] != owner}

    def ranking(self, request, query, owners, limits):
        found = []
        for match, code in self.items.values():
            weights = request.weights.rounded[match.item.classes][query]
            if (
                (owners is None or match.owner in owners)
                and match.item.modality in (request.modalities or [match.item.modality])
                and all(match.item.fields.get(name) in values for name, values in request.where.items())
                and (request.radius is None or (weights != code).sum() <= request.radius)
            ):
                found.append(Match(int(weights @ code), *match[1:]))
        given, ranking = Counter(), []
        for match in sorted(found, key=lambda match: (-match.score, match.tie)):
            given[match.owner] += 1
            if given[match.owner] <= limits.get(match.owner, len(found)):
                ranking.append(match)
        return ranking


INSTRUCTIONS = range(library.best_instructions + 1)
owners = st.sampled_from("oopq")
modalities = st.sampled_from(["image", "image", "image", "text"])
sizes = st.sampled_from([1, 3, 20, 100, 400])
puts = st.tuples(
    st.sampled_from(["put", "put", "apply", "replace"]),
    owners,
    modalities,
    sizes,
    st.sampled_from(["trained", "random", "labels"]),
    st.integers(0, 1),
)
questions = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["weights", "code", "any weights", "any code", "nothing"]),
        "asker": st.integers(0, 1),
        "k": st.sampled_from([1, 2, 7, 30, 1000]),
        "radius": st.none() | st.floats(0, 1),
        "whose": st.tuples(
            st.none() | st.frozensets(owners),
            st.dictionaries(owners, st.sampled_from([0, 1, 5, 50, 2**32 - 1])),
        ),
        "modalities": st.sampled_from([(), (), ("image",), ("text", "audio")]),
        "where": st.sampled_from(
            [
                {},
                {},
                {"odd": "1"},
                {"year": ["0", "1", "2"], "odd": "0"},
                {"year": "4"},
                {"year": []},
                {"x": ""},
            ]
        ),
    }
)
steps = st.one_of(
    puts,
    st.tuples(st.sampled_from(["remove", "remove", "drop", "restart"]), owners, modalities, sizes),
    st.tuples(st.just("search"), questions),
)


def ask(rng, spaces, kind, asker, radius, **options):
    space = spaces[asker]
    queries = {
        "weights": lambda: space.weights(probabilities(rng, space, 2)),
        "code": lambda: some_codes(rng, space, 2, "trained"),
        "any weights": lambda: rng.standard_normal((2, space.bits)) ** 3,
        "any code": lambda: some_codes(rng, space, 2, "random"),
        "nothing": lambda: np.zeros((2, space.bits)),
    }[kind]()
    radius = int(radius * space.bits) if radius is not None and "code" in kind else None
    return make_query(spaces[1], queries, len(space.classes), radius=radius, **options)


def check_pages(catalog, reference, request, owners=None, limits=None):
    whose = owners, limits or {}
    rankings = [reference.ranking(request, query, *whose) for query in range(2)]
    assert matches(catalog, request, *whose) == [ranking[: request.k] for ranking in rankings]
    for seen in (request.k, len(rankings[0]) // 2, len(rankings[0])):
        if 0 < seen <= len(rankings[0]):
            given = Counter(match.owner for match in rankings[0][:seen])
            page = replace(request, after=[rankings[0][seen - 1].cursor._replace(given=given), None])
            expected = [rankings[0][seen : seen + request.k], rankings[1][: request.k]]
            assert matches(catalog, page, *whose) == expected


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.sampled_from(SHAPES),
    st.sampled_from(INSTRUCTIONS),
    puts,
    st.lists(steps, max_size=12),
    questions,
    st.integers(0, 2**32),
)
def test_hits_equal_brute_force_through_any_changes(
    tmp_path_factory, shape, instructions, first, rest, last, seed
):
    rng, spaces = np.random.default_rng(seed), revisions(*shape)
    catalog, reference = Catalog(spaces[0]), Reference()
    catalog.set_space(spaces[1])
    with (
        patch.multiple(catalogs, _ALWAYS_MERGED=4, _MOST_WAITING=2),
        patch.object(library, "best_instructions", instructions),
        patch.object(plan, "_SPARSE", 4),
    ):
        for action, *details in [(*first[:3], 400, *first[4:]), *rest, ("search", last)]:
            if action == "search":
                question = dict(details[0])
                whose = question.pop("whose")
                check_pages(catalog, reference, ask(rng, spaces, **question), *whose)
            elif action == "restart":
                snapshots.save(catalog, path := tmp_path_factory.getbasetemp() / "snapshot", {})
                catalog = snapshots.load(path, spaces[1])[0]
            else:
                change(rng, spaces, catalog, reference, action, *details)
    assert sum(sum(catalog.counts(owner).values()) for owner in "opq") == len(reference.items)


def change(rng, spaces, catalog, reference, action, owner, modality, count, kind=None, revision=0):
    ids = [str(number) for number in rng.choice(600, count, replace=action in ("put", "remove"))]
    if action == "remove":
        assert catalog.remove(owner, modality, ids) == reference.remove(owner, modality, ids)
        return
    if action in ("drop", "replace"):
        reference.drop(owner)
    if action == "drop":
        catalog.drop(owner)
        return
    space = spaces[revision]
    fields = [{"year": str(n % 5), "odd": str(n % 2)} if n else {} for n in rng.integers(20, size=count)]
    batch = ItemBatch(
        modality, len(space.classes), ids, some_codes(rng, space, count, kind), fields if count > 3 else None
    )
    reference.put(owner, batch)
    if action == "put":
        catalog.put(owner, batch)
    elif action == "replace":
        catalog.replace(owner, {}, [batch.items()[:7], batch.items()[7:]])
    else:
        catalog.apply(owner, [*batch.items()[1:], Item(modality, ids[0])])
        reference.remove(owner, modality, ids[:1])


def filled(rng, space, count, kind):
    catalog, reference = Catalog(space), Reference()
    for owner, size in (("large", count), ("small", count // 300)):
        ids = list(map(str, range(size)))
        fields = [{"odd": str(int(id) % 2)} for id in ids]
        batch = ItemBatch("image", len(space.classes), ids, some_codes(rng, space, size, kind), fields)
        catalog.put(owner, batch)
        reference.put(owner, batch)
    return catalog, reference


@pytest.mark.parametrize("kind", ["trained", "random", "labels"])
def test_a_tree_of_several_levels_is_exact(kind):
    rng, spaces = np.random.default_rng(0), revisions(21, 64)
    catalog, reference = filled(rng, spaces[1], 40_000 if kind == "random" else 6000, kind)
    check_pages(catalog, reference, ask(rng, spaces, "weights", 1, None, k=100), None, {"large": 90})
    check_pages(catalog, reference, ask(rng, spaces, "code", 1, None, k=100, where={"odd": "1"}))
    check_pages(catalog, reference, ask(rng, spaces, "weights", 1, None, k=5), frozenset(["small"]))


def best_scores(catalog, query):
    """The scores of the hits under each kind of processor."""
    for instructions in INSTRUCTIONS:
        with patch.object(library, "best_instructions", instructions):
            view = catalog.view()
            hits = plan.ScanPlan(view.segments, np.zeros(1, np.int32), {}).best(query)[0]
        yield hits["score"].reshape(len(query), -1).tolist()


def test_every_code_length_is_exact_on_every_kind_of_processor():
    rng = np.random.default_rng(0)
    for bits in range(8, 1025, 8):
        space = replace(revisions(4, 8)[0], w=rng.standard_normal((bits, 4), np.float32))
        # Codes near the class codes, and near their opposites, reach both ends of the boxes' range.
        near = space.class_codes.T[rng.integers(4, size=300)] * rng.choice([-1, 1], (300, 1))
        codes = np.packbits(near * (rng.random((300, bits)) - rng.random((300, 1)) ** 4) > 0, axis=1)
        catalog = Catalog(space)
        catalog.put("o", ItemBatch("text", 4, range(300), codes))
        for rows in (codes[:8], rng.standard_normal((8, 4)) @ space.class_codes.T):
            query = make_query(space, rows, k=5)
            expected = -np.sort(-query.weights.rounded[4].astype(int) @ signs(codes).T)[:, :5]
            assert list(best_scores(catalog, query)) == [expected.tolist()] * len(INSTRUCTIONS), bits


@pytest.mark.parametrize(("classes", "bits"), [(2, 8), (130, 24), (130, 1024)])
def test_the_largest_weights_that_a_message_can_hold_are_scored_exactly(classes, bits):
    rng = np.random.default_rng(0)
    space = replace(CodeSpace.build(classes, 8), w=rng.standard_normal((bits, classes), np.float32))
    weights = rng.choice([-32768, 32767], (8, bits)).astype(np.int16)
    codes = np.vstack([np.packbits(weights > 0, axis=1), some_codes(rng, space, 300, "random")])
    catalog = Catalog(space)
    catalog.put("o", ItemBatch("text", classes, range(308), codes))
    query = Query(replace(ClassWeights.of(space, weights), rounded={classes: weights}), k=20)
    expected = -np.sort(-weights.astype(int) @ signs(codes).T)[:, :20]
    assert list(best_scores(catalog, query)) == [expected.tolist()] * len(INSTRUCTIONS)


def test_a_batch_on_several_threads_gives_the_hits_of_single_queries():
    rng, spaces = np.random.default_rng(0), revisions(5, 24)
    catalog = filled(rng, spaces[1], 600, "trained")[0]
    query = make_query(spaces[1], spaces[1].weights(probabilities(rng, spaces[1], 7)), k=9)
    whose = None, {"large": 8}
    singly = [matches(catalog, query.part(range(n, n + 1)), *whose)[0] for n in range(7)]
    with (
        patch.multiple(plan, _ITEMS_A_THREAD=1, _cores=lambda: 3),
        patch.object(library, "search", wraps=library.search) as calls,
    ):
        assert matches(catalog, query, *whose) == singly
    assert calls.call_count == 3


@pytest.mark.parametrize("query", ["weights", "code"])
def test_old_queries_rank_old_codes_as_before_a_revision(query):
    rng, (old, new) = np.random.default_rng(0), revisions(21, 64)
    catalog = Catalog(old)
    catalog.put("o", ItemBatch("text", 21, list(map(str, range(300))), some_codes(rng, old, 300, "trained")))
    queries = {"weights": old.weights, "code": old.encode}[query](probabilities(rng, old, 5))
    before = matches(catalog, make_query(old, queries, k=300))
    catalog.set_space(new)
    assert matches(catalog, make_query(new, queries, 21, k=300)) == before


def test_old_codes_score_nothing_for_a_class_added_later():
    rng, (old, new) = np.random.default_rng(0), revisions(21, 64)
    catalog = Catalog(new)
    catalog.put("o", ItemBatch("text", 21, list(map(str, range(300))), some_codes(rng, old, 300, "trained")))
    catalog.put("o", ItemBatch("text", 23, ["new"], new.encode_labels(["late"])))
    first, *others = matches(catalog, make_query(new, new.weights(np.eye(23)[[21]]), k=301))[0]
    assert first.item.id == "new"
    assert {match.score for match in others} == {0}
