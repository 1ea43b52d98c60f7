import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashfed.items import Item
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Trained
from hashfed_sim.local import write_owner

TRAINED = Trained(file="encoder", space="0", inputs="", widths={}, extractors={}, report={})
IDS = st.lists(st.sampled_from("abcdefg"), max_size=5, unique=True)


def entries(ids, code):
    return [Item("image", item_id, code, 4) for item_id in ids]


def codes(collection):
    return {entry.id: entry.code for entry in collection.items()}


@pytest.fixture
def collection(tmp_path):
    return Collection(write_owner(tmp_path, {"codes": "publish"}))


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "remove", "swap", "withdraw", "copy", "copy"]), IDS), max_size=25
    )
)
def test_a_copy_that_follows_the_pages_ends_up_equal_however_it_is_interrupted(steps):
    with tempfile.TemporaryDirectory() as path:
        collection = Collection(write_owner(Path(path), {"codes": "publish"}))
        copy, edition, last = {}, "", 0

        def copy_a_page():
            nonlocal edition, last
            if collection.head().edition != edition:
                copy.clear()
                edition, last = collection.head().edition, 0
            page = collection.page(last, 2)
            copy.update({change.id: change.code for change in page.changes})
            last = page.last
            return page.complete

        for number, (step, ids) in enumerate(steps):
            {
                "add": lambda items: collection.add([(None, items)]),
                "remove": lambda items: collection.remove([item.id for item in items]),
                "swap": lambda items: collection.swap(TRAINED, items, [], restore=len(items) == 2),
                "withdraw": lambda _: collection.withdraw(),
                "copy": lambda _: copy_a_page(),
            }[step](entries(ids, bytes([number])))
        while not copy_a_page():
            pass
        assert {item_id: code for item_id, code in copy.items() if code} == codes(collection)


def test_additions_and_removals_outlast_a_retraining_until_it_restores(collection):
    collection.swap(TRAINED, entries("abc", b"1"), [], restore=False)
    collection.add([(b"features", entries("cd", b"2"))])
    collection.remove(["a"])
    collection.swap(TRAINED, entries("abce", b"3"), entries("d", b"4"), restore=False)
    assert codes(collection) == {"b": b"3", "c": b"2", "d": b"4", "e": b"3"}
    collection.swap(TRAINED, entries("ab", b"5"), [], restore=True)
    assert codes(collection) == {"a": b"5", "b": b"5", "c": b"2", "d": b"4"}
    collection.remove(["c", "d"])
    assert collection.batch_ids() == []


def test_a_retraining_does_not_undo_a_withdrawal(collection):
    collection.withdraw()
    collection.swap(TRAINED, entries("ab", b"1"), [], restore=False)
    assert codes(collection) == {}


def test_a_failure_half_way_through_a_swap_changes_nothing(collection):
    def failing():
        yield from entries("x", b"2")
        raise MemoryError

    collection.swap(TRAINED, entries("ab", b"1"), [], restore=False)
    with pytest.raises(MemoryError):
        collection.swap(TRAINED.model_copy(update={"file": "other"}), failing(), [], restore=False)
    assert (codes(collection), collection.trained()) == ({"a": b"1", "b": b"1"}, TRAINED)
