"""Setting, clearing and listing items' labels."""

from collections import defaultdict
from collections.abc import Sequence

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.space.codespace import CodeSpace
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.given import labels_given
from hashfed_client.results import ItemLabel
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import GivenLabel, ItemKey, Label
from hashfed_client.store.space import read_space
from hashfed_client.training.additions import item_features
from hashfed_client.training.coding import Coder, encoded, label_of, relabelled
from hashfed_client.training.models import OwnerModels


def describe(item: Item, given: GivenLabel | None, space: CodeSpace) -> ItemLabel:
    label = label_of(item, space)
    is_given = given and (given.label or given.disagrees) and given.label != given.filed
    source = "collection" if is_given else "file" if label else ""
    filed = given.filed if given and given.disagrees else ()
    classes, others = (tuple(space.classes[k] for k in positions or ()) for positions in (label, filed))
    return ItemLabel(item.id, item.modality, classes, source, others)


def list_labels(collection: Collection, space: CodeSpace) -> list[ItemLabel]:
    given = collection.given_labels()
    return [
        describe(item, given.get(item.key), space) for item in sorted(collection.items(), key=lambda i: i.key)
    ]


def set_labels(
    folder: OwnerFolder,
    models: OwnerModels,
    collection: Collection,
    labels: Sequence[tuple[str, str | None, Label]],
) -> list[ItemLabel]:
    """Give each id its label, in one modality or in all, or change nothing. Returns those that changed."""
    with locked(folder.edit_lock):
        space, known = read_space(folder), defaultdict(list)
        for item in collection.find_all(item_id for item_id, *_ in labels):
            known[item.id].append(item)
        wanted, unknown = dict[ItemKey, tuple[Item, Label]](), []
        for item_id, modality, label in labels:
            if len(label) > 1 and not space.multi_label:
                raise HashfedError(
                    f"Item {item_id!r} is given several classes, but this federation has one an item."
                )
            found = [item for item in known.get(item_id, ()) if modality in (None, item.modality)]
            if not found:
                unknown.append(repr(item_id) + f" in the modality {modality!r}" * (item_id in known))
            for item in found:
                if wanted.setdefault(item.key, (item, label))[1] != label:
                    raise HashfedError(f"Item {item_id!r} is given two different labels. Keep one of them.")
        if unknown:
            more = f" and {len(unknown) - 10:,} more" if len(unknown) > 10 else ""
            raise HashfedError(
                f"This owner has no item {', '.join(unknown[:10])}{more}, so no label has "
                "changed. `hashfed owner label export` lists the ids."
            )
        changed = [
            relabelled(item, label) for item, label in wanted.values() if label != label_of(item, space)
        ]
        given = labels_given(collection, space, changed)
        items = Coder(space, models.details()).coded(_with_probabilities(folder, models, collection, changed))
        collection.relabel(items, given)
    return [describe(item, given.get(item.key), space) for item in items]


def _with_probabilities(
    folder: OwnerFolder, models: OwnerModels, collection: Collection, items: list[Item]
) -> list[Item]:
    """Release 0.1.0 kept no probabilities, so an item of its time that loses its label is read again."""
    lacking = {item.key: item for item in items if not (item.label or item.probabilities)}
    if lacking and (encoder := models.encoder()):
        for found, features in item_features(folder, models, collection):
            if any(item.key in lacking for item in found):
                again = encoded(encoder, [lacking.get(item.key, item) for item in found], features)
                lacking |= {item.key: item for item in again if item.key in lacking}
    return [lacking.get(item.key, item) for item in items]
