"""Each item's likeliest classes beside its label, least sure first, to show where labels would help most."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

import numpy as np

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.learning.kernels.review import rows_to_label, suspect_labels
from hashfed.space.codespace import CodeSpace
from hashfed.tables import Cell, Table
from hashfed_client.detail.details import Details
from hashfed_client.detail.vectors import vectors_of
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.editing import describe
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space
from hashfed_client.training.additions import item_features
from hashfed_client.training.coding import Coder, Features, encoded, label_of, label_rows, stacked_features
from hashfed_client.training.models import OwnerModels

Group = tuple[list[Item], Features]


def _groups(folder: OwnerFolder, models: OwnerModels, collection: Collection) -> list[Group]:
    """Items of one modality that have the same parts, with their features or else their vectors."""
    stored, details = {item.key: item for item in collection.items()}, models.details()
    found: dict[tuple[object, ...], list[Group]] = defaultdict(list)
    if encoder := models.encoder():
        for items, features in item_features(folder, models, collection):
            again = encoded(encoder, [stored.pop(item.key, item) for item in items], features)
            found[items[0].modality, *features].append((again, features))
    groups = [
        (
            [item for items, _ in parts for item in items],
            stacked_features([features for _, features in parts]),
        )
        for parts in found.values()
    ]
    for modality in details.record.modalities if details else ():
        if items := [item for item in stored.values() if item.modality == modality and item.vector]:
            groups.append((items, {modality: [vectors_of(items).astype(np.float32)]}))
    return groups


def _reviewed(
    items: list[Item], features: Features, space: CodeSpace, details: Details | None, suggested: int
) -> tuple[Any, dict[int, tuple[str, ...]], list[int]]:
    """The probabilities, the guess for each label that looks wrong, and the rows to label next."""
    p, modality, prompts = Coder(space, details).all_probabilities(items), items[0].modality, None
    if details and details.replaces_encoder(modality) and all(item.vector for item in items):
        classifier = details.classifier(modality)
        if classifier and len(classifier.starts) == len(space.classes):
            prompts = np.split(classifier.prompts, classifier.starts[1:])
            features = {modality: [vectors_of(items).astype(np.float32)]}
    labels = label_rows([item.label or () for item in items], space)
    rows = features[modality][0] if prompts else features
    suspects = {one.row: one.guess for one in suspect_labels(space, rows, labels, prompts)}
    return p, suspects, rows_to_label(features, labels.any(axis=1), suggested, p).tolist()


def predictions(folder: OwnerFolder, top: int, suggested: int) -> Table:
    """Certainty is the likeliest class's probability or, with multiple labels, that of the closest call."""
    collection, space = Collection(folder), read_space(folder)
    models, given = OwnerModels(folder, collection), collection.given_labels()
    if not (models.encoder() or models.details()):
        raise HashfedError(models.no_encoder())
    labels = {item.key: label_of(item, space) for item in collection.items()}
    top, found = min(top, len(space.classes)), list[list[Cell]]()
    for items, features in _groups(folder, models, collection):
        items = [item._replace(label=labels.get(item.key)) for item in items]
        p, suspects, batch = _reviewed(items, features, space, models.details(), suggested)
        p, places = p.round(4), {row: place for place, row in enumerate(batch, 1)}
        certainties = np.maximum(p, 1 - p).min(axis=1) if space.multi_label else p.max(axis=1)
        for row, (item, certainty) in enumerate(zip(items, certainties.round(4).tolist(), strict=True)):
            guesses: list[Cell] = []
            for k in np.argsort(-p[row], kind="stable")[:top]:
                guesses += space.classes[k], float(p[row, k])
            label = describe(item, given.get(item.key), space)
            shown = [";".join(label.classes), label.source, ";".join(label.file_classes)]
            advice = [";".join(suspects.get(row, ())), places.get(row)]
            found.append([item.id, item.modality, certainty, *guesses, *shown, *advice])
    ranks = [f"{what}_{rank}" for rank in range(1, top + 1) for what in ("class", "probability")]
    more = ["label", "label_source", "file_label", "looks_like", "label_next"]
    return Table("", ["id", "modality", "certainty", *ranks, *more], sorted(found, key=itemgetter(2, 1, 0)))
