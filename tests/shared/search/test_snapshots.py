import numpy as np
import pytest

from hashfed import CodeSpace, HashfedError
from hashfed.detail.quantizer import Quantizer
from hashfed.detail.reference import Reference
from hashfed.items import ItemBatch
from hashfed.query import ClassWeights, Query
from hashfed.search import snapshots
from hashfed.search.catalog import Catalog

SPACE = CodeSpace.build(10, 64)
CODES = np.random.default_rng(0).integers(0, 256, (1000, 8), np.uint8)
VECTORS = np.random.default_rng(0).standard_normal((1000, 16))
QUANTIZER = Quantizer.fit(VECTORS, "model", "image")


@pytest.fixture
def catalog():
    catalog, ids = Catalog(SPACE), [f"item-{number:03}" for number in range(1000)]
    fields = [{"title": f"title of {id}"} for id in ids]
    detailed = ItemBatch("image", 10, ids, CODES, fields, QUANTIZER.encode(VECTORS))
    catalog.replace("north", {"image": QUANTIZER}, [detailed.items()])
    catalog.replace("south", {}, [ItemBatch("letters", 10, ["secret"], CODES[:1]).items()])
    catalog.replace("empty", {}, [])
    return catalog


def test_a_snapshot_gives_the_same_hits_by_content(catalog, tmp_path):
    snapshots.save(catalog, tmp_path / "snapshot", {"position": 7})
    loaded, header = snapshots.load(tmp_path / "snapshot", SPACE.add_classes("late"))
    weights = ClassWeights.of(SPACE, CODES[:1])
    content = Reference.fit("model", {"image": VECTORS}).query(VECTORS[5], "image")
    query = Query(weights, k=2000, content=[content.with_classes(weights.scale[0])])
    (hits,) = loaded.view().search(query)
    assert header == {"position": 7} and "empty" in loaded
    assert [hits] == catalog.view().search(query) and len(hits) == 1001 and hits[0].item.id == "item-005"
    assert loaded.quantizers["north"]["image"].to_bytes() == QUANTIZER.to_bytes()


def test_a_snapshot_has_no_trace_of_removed_items(catalog, tmp_path):
    catalog.remove("north", "image", ["item-007"])
    catalog.drop("south")
    snapshots.save(catalog, tmp_path / "snapshot", {})
    content = (tmp_path / "snapshot").read_bytes()
    assert b"item-008" in content
    assert not any(trace in content for trace in (b"item-007", b"secret", b"south", b"letters"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:5],
        lambda content: content[:-1],
        lambda content: bytes(len(content)),
        lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
        lambda content: content[:-12] + bytes([content[-12] ^ 1]) + content[-11:],
    ],
)
def test_a_damaged_snapshot_is_refused(catalog, tmp_path, damage):
    snapshots.save(catalog, path := tmp_path / "snapshot", {})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(HashfedError, match="damaged"):
        snapshots.load(path, SPACE)


def test_a_snapshot_of_another_code_space_is_refused(catalog, tmp_path):
    snapshots.save(catalog, tmp_path / "snapshot", {})
    with pytest.raises(HashfedError, match="another code space"):
        snapshots.load(tmp_path / "snapshot", CodeSpace.build(11, 64))
