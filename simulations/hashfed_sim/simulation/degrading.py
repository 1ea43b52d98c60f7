"""Training rows with fewer labels, wrong labels or missing modalities. Scoring uses the true labels."""

from dataclasses import replace

import numpy as np

from hashfed.config.federation import SimulatedOwner
from hashfed.data.rows import LoadedBlock, take_rows
from hashfed.space.labels import Labels
from hashfed.storage import Indices


def _some(rows: Indices, share: float, rng: np.random.Generator) -> Indices:
    """A larger share holds the rows of every smaller one, so that a sweep changes one thing at a time."""
    return rng.permutation(rows)[: round(share * len(rows))]


def _any_of(allowed: Labels, rng: np.random.Generator) -> Indices:
    """For each row, one of its true columns at random."""
    return np.asarray(((1 + rng.random(allowed.shape)) * allowed).argmax(axis=1))


def degraded(rows: LoadedBlock, owner: SimulatedOwner) -> LoadedBlock:
    assert rows.labels is not None
    hiding, confusing, dropping = np.random.default_rng([owner.seed, *owner.name.encode()]).spawn(3)
    labels = np.zeros_like(rows.labels)
    kept = _some(np.flatnonzero(rows.labels.any(axis=1)), owner.label_share, hiding)
    labels[kept] = rows.labels[kept]

    wrong = _some(np.flatnonzero(labels.any(axis=1) & ~labels.all(axis=1)), owner.label_noise, confusing)
    lost, gained = _any_of(labels, confusing)[wrong], _any_of(~labels, confusing)[wrong]
    labels[wrong, lost], labels[wrong, gained] = False, True

    features, has = dict(rows.features), np.array([rows.present(name) for name in rows.features]).T
    lacking = _some(np.flatnonzero(has.sum(axis=1) > 1), owner.missing_modalities, dropping)
    dropped = _any_of(has, dropping)[lacking]
    for number, (name, views) in enumerate(rows.features.items() if len(lacking) else ()):
        places = np.arange(len(rows))
        places[lacking[dropped == number]] = -1
        features[name] = [take_rows(view, places) for view in views]
    return replace(rows, labels=labels, features=features)
