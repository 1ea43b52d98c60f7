import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import faiss
import numpy as np
import pytest

from hashfed import CodeSpace, HashfedError, Index
from hashfed.items import ItemBatch, tie_hashes
from hashfed.query import ClassWeights, Cursor, Query
from hashfed.search import segment
from hashfed.search.catalog import Catalog

SPACE = CodeSpace.build(10, 64)
CODES = np.random.default_rng(0).integers(0, 256, (70_000, 8), np.uint8)


def codes_of(classes):
    return SPACE.encode(np.eye(10)[classes])


@pytest.fixture
def index():
    index = Index(SPACE)
    index.add(list("abcd"), codes_of([0, 0, 1, 2]), {"year": [1990, 1991, 1990, None]})
    return index


def test_hits_are_best_first_and_never_padded(index):
    (hits,) = index.search(SPACE.weights([[0.2, 0.7, 0.1, *[0] * 7]]), k=10**30)
    assert (hits.ids[0], set(hits.ids[1:3]), hits.ids[3:]) == ("c", {"a", "b"}, ["d"])
    assert hits.scores == pytest.approx([0.7, 0.2, 0.2, 0.1], abs=1e-3)


def test_no_queries_give_no_hits(index):
    assert index.search(CODES[:0]) == index.search(np.empty((0, 64))) == []


def test_filters_and_radius_apply_before_the_cut(index):
    query = codes_of([1])
    assert index.search(query, 1, where={"year": 1991})[0].ids == ["b"]
    assert index.search(query, where={"month": "May"})[0].ids == []
    assert index.search(query, radius=31)[0].ids == ["c"]
    assert index.search(query, radius=32)[0].scores.tolist() == [1, 0, 0, 0]


def test_an_id_again_replaces_the_item_and_its_fields(index):
    index.add("a", codes_of([5]))
    assert len(index) == 4
    assert index.search(codes_of([5]), 1)[0].ids == ["a"]
    assert index.search(CODES[0], where={"year": "1990"})[0].ids == ["c"]


def test_removing_counts_only_the_items_that_were_there(index):
    assert index.remove(["a", "a", "z"]) == 1
    assert ("a" in index, "b" in index, None in index, len(index)) == (False, True, False, 3)
    index.remove(list("bcd"))
    assert [len(hits) for hits in index.search(CODES[:2])] == [0, 0]


def test_distances_equal_those_of_faiss_across_segments():
    index, flat = Index(SPACE), faiss.IndexBinaryFlat(64)
    flat.add(CODES)
    for part in (slice(66_000), slice(66_000, None)):
        index.add(np.arange(len(CODES))[part], CODES[part])
        found = index.search(CODES[-5:], 50)
    for query, hits, distances in zip(CODES[-5:], found, flat.search(CODES[-5:], 50)[0], strict=True):
        assert np.array_equal(np.bitwise_count(CODES[hits.ids] ^ query).sum(axis=1), distances)
        assert np.array_equal(hits.scores, 1 - distances / 32)


def test_a_saved_index_gives_the_same_hits(index, tmp_path):
    index.add([7, "é/\0\n"], CODES[:2])
    index.remove("b")
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index")
    assert (loaded.space, 7 in loaded, "7" in loaded) == (SPACE, True, False)
    for where in (None, {"year": 1990}):
        assert loaded.search(CODES[0], where=where)[0].ids == index.search(CODES[0], where=where)[0].ids
    Index(SPACE).save(tmp_path / "empty")
    assert len(Index.load(tmp_path / "empty")) == 0


def test_changing_the_callers_array_changes_no_item():
    index, codes = Index(SPACE), CODES[:1].copy()
    index.add("a", codes)
    codes[:] = 0
    assert index.search(CODES[0])[0].scores.tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add(["a", "x"], CODES[:1]), "2 ids but 1 codes"),
        (lambda index: index.add("a", CODES[:1, :4]), "uint8 rows of 8"),
        (lambda index: index.add([1.5], CODES[:1]), "ids holds a float"),
        (lambda index: index.add(["x", "\ud800"], CODES[:2]), "not valid Unicode"),
        (lambda index: index.add("x", CODES[:1], {"year": [1, 2]}), "'year' has 2 values for 1 ids"),
        (lambda index: index.add("x", CODES[:1], [{"year": 1}]), "fields is not a mapping"),
        (lambda index: index.search(CODES[0], k=0), "k is 0"),
        (lambda index: index.search(CODES[0], k=2.0), "k is 2.0"),
        (lambda index: index.search(CODES[0], radius=-1), "radius is -1"),
        (lambda index: index.search(np.ones(64), radius=3), "these queries are weights"),
        (lambda index: index.search(CODES[0], where="year"), "Give a mapping"),
        (lambda index: Index(64), "Give a CodeSpace"),
        (lambda index: Index.load(__file__), "not a hashfed index"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(index, call, message):
    with pytest.raises(HashfedError, match=message):
        call(index)
    assert sorted(index.search(CODES[0])[0].ids) == list("abcd")


def test_a_catalog_refuses_what_belongs_to_no_revision_that_it_knows():
    catalog, later = Catalog(SPACE), SPACE.add_classes("late")
    with pytest.raises(HashfedError, match="No revision"):
        catalog.put("o", ItemBatch("text", 11, ["a"], CODES[:1]))
    with pytest.raises(HashfedError, match="not a revision"):
        catalog.set_space(CodeSpace.build(11, 64))
    catalog.set_space(later)
    catalog.put("o", ItemBatch("text", 11, ["a"], CODES[:1]))
    with pytest.raises(HashfedError, match="before the code space was revised"):
        catalog.view().search(Query(ClassWeights.of(SPACE, CODES[:1])))


def test_the_tie_hash_never_changes():
    assert tie_hashes("photos", "image", ["1"])[0] == 0xBF23BCD5A071B931


def test_ids_with_the_same_hash_stay_apart():
    with patch.object(segment, "tie_hashes", lambda owner, modality, ids: np.zeros(len(ids), np.uint64)):
        index = Index(SPACE)
        index.add(list("abca"), CODES[:4])
        assert (index.remove(["b", "z"]), len(index)) == (1, 2)
        assert index.search(CODES[3])[0].ids == ["a", "c"]


def test_a_page_starts_among_the_items_of_one_code():
    catalog, ids = Catalog(SPACE), list(map(str, range(30_000)))
    catalog.put("o", ItemBatch("text", 10, ids, codes_of([3, 4]).repeat(15_000, axis=0)))
    ties = sorted(tie_hashes("o", "text", ids[:15_000]).tolist())
    query = Query(ClassWeights.of(SPACE, codes_of([3])), k=5, after=[Cursor(64, ties[9_000])])
    assert [match.tie for match in catalog.view().search(query)[0]] == ties[9_001:9_006]


def test_ids_of_any_sort_come_back_as_they_were_given(tmp_path):
    ids = ["", "\0", "a\0b", "ÿþ", "写真" * 300, 7, "7", -(10**30)]
    index = Index(SPACE)
    index.add(ids, CODES[: len(ids)])
    index.save(tmp_path / "index")
    for one in (index, Index.load(tmp_path / "index")):
        assert [hits.ids[0] for hits in one.search(CODES[: len(ids)], 1)] == ids
    assert index.remove([7, "a"]) == 1 and "7" in index and 7 not in index


def test_a_removal_neither_waits_for_a_merge_nor_is_lost_in_it():
    catalog, build = Catalog(SPACE), segment.Segment.of
    catalog.apply("north", ItemBatch("text", 10, list("abc"), CODES[:3]).items())
    catalog.apply("south", ItemBatch("text", 10, list("abc"), CODES[:3]).items())

    def meanwhile(axes, parts, chosen=None):
        if chosen is not None and "south" in catalog:
            catalog.drop("south")
            assert catalog.remove("north", "text", ["b"]) == 1
        return build(axes, parts, chosen)

    with patch.object(segment.Segment, "of", meanwhile):
        catalog.apply("north", ItemBatch("text", 10, ["d"], CODES[:1]).items())
    (hits,) = catalog.view().search(Query(ClassWeights.of(SPACE, CODES[:1])))
    assert sorted((hit.owner, hit.item.id) for hit in hits) == [("north", id) for id in "acd"]
    assert len(catalog.view().segments) == 1


def test_a_search_sees_each_change_whole():
    index = Index(SPACE)
    index.add(range(5000), CODES[:5000])

    def write():
        for turn in range(60):
            index.add(range(100), CODES[:100], {"turn": [turn] * 100})
            assert len(index.search(CODES[0], 200, where={"turn": turn})[0]) == 100

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            assert sorted(index.search(CODES[0], 6000)[0].ids) == list(range(5000))
        writing.result()


def test_an_item_with_a_short_id_takes_at_most_48_bytes():
    ids = list(map(str, range(len(CODES))))
    tracemalloc.start()
    index = Index(SPACE)
    index.add(ids, CODES)
    index.search(CODES[0])
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert traced / len(index) <= 48
