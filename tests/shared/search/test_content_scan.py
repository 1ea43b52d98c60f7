"""The kernel's search by content against numpy's scores of every item."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from hashfed import CodeSpace
from hashfed.detail.quantizer import Quantizer
from hashfed.detail.reference import Reference
from hashfed.items import ItemBatch, tie_hashes
from hashfed.query import ClassWeights, Query, filter_of
from hashfed.search.catalog import Catalog
from hashfed.search.kernel import library
from hashfed.search.matches import batch_scores

SPACE = CodeSpace.build(6, 32)


@pytest.fixture(autouse=True, params=range(library.best_instructions + 1))
def instructions(request, monkeypatch):
    monkeypatch.setattr(library, "best_instructions", request.param)


def collection(bits=2, dimension=72, items=3000):
    """Clusters of unequal tightness, with one item repeated 150 times."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((5, dimension))[rng.integers(5, size=items)]
    vectors += rng.standard_normal(vectors.shape) * rng.uniform(0.3, 2, (items, 1))
    vectors[rng.choice(items, 150)] = vectors[0]
    quantizer = Quantizer.fit(vectors, "m", "image", bits)
    reference = Reference.fit("m", {"image": vectors})
    asked = [vectors[0], -vectors.mean(axis=0), *rng.standard_normal((4, dimension))]
    return quantizer, quantizer.encode(vectors), [reference.query(row, "image") for row in asked]


def federation(*collections):
    """An owner for each collection, and one without detail codes."""
    rng, catalog, batches = np.random.default_rng(1), Catalog(SPACE), {}
    for number, (quantizer, details) in enumerate([*(one[:2] for one in collections), (None, None)]):
        ids = list(map(str, range(200 if details is None else len(details))))
        codes = SPACE.encode(rng.dirichlet(np.full(6, 0.2), 90))[rng.integers(90, size=len(ids))]
        fields = [{"rest": str(int(id) % 97)} for id in ids]
        batch = batches[f"o{number}"] = ItemBatch("image", 6, ids, codes, fields, details)
        catalog.replace(f"o{number}", {"image": quantizer} if quantizer else {}, [batch.items()])
    return catalog, batches


def asked(contents, both, **options):
    rows = SPACE.weights(np.random.default_rng(2).dirichlet(np.full(6, 0.2), len(contents)))
    weights = ClassWeights.of(SPACE, rows)
    if both:
        contents = [one.with_classes(scale) for one, scale in zip(contents, weights.scale, strict=True)]
    return Query(weights, content=contents, **options)


def ranking(catalog, batches, query, number, passes=lambda owner, id: True, limits={}):  # noqa: B006
    found = []
    for owner, batch in batches.items():
        scores, by_class = batch_scores(query, [number], batch, catalog.quantizers[owner])
        if scores is not None:
            parts = [None] * len(batch.ids) if by_class is None else by_class[0].tolist()
            rows = zip(
                scores[0].tolist(),
                tie_hashes(owner, "image", batch.ids).tolist(),
                batch.ids,
                parts,
                strict=True,
            )
            own = [(score, tie, owner, id, part) for score, tie, id, part in rows if passes(owner, int(id))]
            found += sorted(own, key=lambda hit: (-hit[0], hit[1]))[: limits.get(owner)]
    return sorted(found, key=lambda hit: (-hit[0], hit[1]))


def hits(catalog, query, limits={}):  # noqa: B006
    found = catalog.view().search(query, None, limits)
    return [[(m.score, m.tie, m.owner, m.item.id, m.class_score) for m in own] for own in found]


@pytest.mark.parametrize("both", [False, True])
def test_the_scan_finds_what_scoring_every_code_finds_at_every_bit_rate(both):
    collections = [collection(bits, items=700 + bits) for bits in (1, 2, 4)]
    catalog, batches = federation(*collections)
    query = asked(collections[0][2], both)
    expected = [ranking(catalog, batches, query, number) for number in range(len(query))]
    for k in (1, 10, 7000):
        assert hits(catalog, replace(query, k=k)) == [own[:k] for own in expected]
    for match in catalog.view().search(query)[0]:
        assert match.item == batches[match.owner].items()[int(match.item.id)]


@pytest.mark.parametrize("rests", [[], [5], range(40)])
def test_filters_removals_limits_and_pages_among_equal_scores_keep_it_exact(rests):
    collections = [collection(items=900), collection(items=400)]
    catalog, batches = federation(*collections)
    catalog.remove("o0", "image", list(map(str, range(0, 900, 10))))
    query = asked(collections[0][2][:1], True, k=40, where=filter_of({"rest": rests} if rests else None))
    limits, seen, after = {"o1": 50, "o2": 3}, [], ()
    for _ in range(8):
        (page,) = catalog.view().search(replace(query, after=after), None, limits)
        seen += [(m.score, m.tie, m.owner, m.item.id, m.class_score) for m in page]
        after = [page[-1].cursor._replace(given=Counter(hit[2] for hit in seen))] if page else after

    def passes(owner, id):
        return (owner != "o0" or id % 10) and (not rests or id % 97 in rests)

    assert seen == ranking(catalog, batches, query, 0, passes, limits)[:320]


@pytest.mark.parametrize(("bits", "dimension"), [(1, 64), (2, 768), (4, 4096)])
def test_the_bounds_hold_even_where_the_sums_of_costs_could_overflow(bits, dimension):
    one = collection(bits, dimension, items=200)
    flat = replace(one[2][0], vector=np.full(dimension, int(1024 / dimension**0.5), np.int16))
    catalog, batches = federation(one)
    query = asked([flat, *one[2]], False, k=5)
    assert hits(catalog, query) == [ranking(catalog, batches, query, n)[:5] for n in range(len(query))]
