"""The part of `owner check` that shows what the classes' names make of the items."""

import numpy as np

from hashfed.config.owner import OwnerConfig
from hashfed.tables import Table
from hashfed_client.detail.fitting import DetailFitter
from hashfed_client.detail.refreshing import examples_in
from hashfed_client.detail.sources import detail_sources
from hashfed_client.training.coding import Coder, items_with_vectors
from hashfed_client.training.inputs import Material

_SHOWN = 3


def class_report(config: OwnerConfig, material: Material, fitter: DetailFitter) -> Table:
    space, model = fitter.space, fitter.embedder.model.fingerprint
    items = items_with_vectors(config, material.items, model)
    examples = examples_in(config, material, model, items, {})
    sources = detail_sources(config, (material.rows, material.items), ())
    coder = Coder(space, fitter.fit(items, examples, sources, None, compare=False))
    p = coder.all_probabilities(items)
    p = np.c_[p, 1 - (p.max(axis=1) if space.multi_label else p.sum(axis=1))]
    members = p >= (0.5 if space.multi_label else p.max(axis=1, keepdims=True))
    table = Table(
        "The classes that the detail model finds:",
        ["Class", "Items", "Its surest items"],
        note="These are guesses, not a score. Look at a few. Where a class is misread, give it other "
        "words under `class_words`, or label some items after joining. An item of no class gets a weak code.",
    )
    for column, name in enumerate([*space.classes, "(no class)"]):
        own = np.flatnonzero(members[:, column])
        surest = own[np.argsort(-p[own, column], kind="stable")[:_SHOWN]]
        table.add(name, len(own), ", ".join(f"{items[n].id} ({p[n, column]:.0%})" for n in surest))
    return table
