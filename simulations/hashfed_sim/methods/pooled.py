"""The baselines that are given all owners' rows in one place, which a federation never has."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from scipy import sparse

from hashfed.config.federation import Baseline
from hashfed.learning.encoder import Encoder
from hashfed.learning.matrices import all_views
from hashfed.learning.recipes import Recipe, resolve_recipe
from hashfed.learning.report import TrainingReport
from hashfed.space.codespace import CodeSpace
from hashfed_client.training.inputs import Material
from hashfed_sim.methods.alone import fitted, joined, shared_reports
from hashfed_sim.methods.cca import CcaItq
from hashfed_sim.methods.losses import hash_centre_loss, pairwise_likelihood_loss
from hashfed_sim.methods.outputs import Learned, Predictor, ScoredRows
from hashfed_sim.simulation.members import Member, labels_of

OPTIONS: dict[str, dict[str, float]] = {
    "alone": {},
    "pooled": {},
    "cca-itq": {"ridge": 0.3, "power": 1},
    "dcmh": {"quantization": 0.1, "balance": 0.3},
    "csq": {"quantization": 0.5},
}
"""Each baseline's options, and their defaults."""


def pools_of(members: Sequence[Member]) -> list[list[Member]]:
    """Owners pool their rows if they have the same modalities and views."""
    pools: dict[object, list[Member]] = {}
    for member in members:
        assert member.train is not None
        pools.setdefault(frozenset(member.train.widths.items()), []).append(member)
    return list(pools.values())


def _recipe(baseline: Baseline, own: Recipe) -> Recipe:
    """The owners' network, under the baseline's loss."""
    options: Mapping[str, Any] = OPTIONS[baseline.name] | baseline.options
    if baseline.name == "dcmh":
        return replace(own, loss=None, joint_loss=partial(pairwise_likelihood_loss, **options))
    if baseline.name == "csq":
        return replace(own, loss=partial(hash_centre_loss, **options), joint_loss=None)
    return own


def _row_bytes(member: Member) -> int:
    """As float32 values."""
    views = all_views(member.train.features) if member.train else []
    return 4 * sum(int(view.nnz if sparse.issparse(view) else view.size) for view in views)


def train_pooled(baseline: Baseline, members: Sequence[Member], space: CodeSpace) -> Learned:
    """With the settings of the first of them."""
    config, classes, start = members[0].config, len(space.classes), time.perf_counter()
    rows = joined([member.train for member in members], classes)
    report = TrainingReport(model=baseline.name, epochs=0, score=None, chance=None)
    if baseline.name == "cca-itq":
        options = OPTIONS[baseline.name] | baseline.options
        model: Predictor | None = CcaItq.fit(
            rows.features, labels_of(rows, classes), space, config.seed, **options
        )
    else:
        recipe = _recipe(baseline, resolve_recipe(config.recipe))
        same = [m.items for m in members if m.config.items and m.items and m.items.widths == rows.widths]
        encoder = Encoder(
            space,
            recipe=recipe,
            training=config.training,
            model="mhn" if recipe.own else config.model,
            device=config.device,
            seed=config.seed,
        )
        model = fitted(encoder, recipe, Material(rows, joined(same, classes) if same else rows))
        # A validation score is that of the class scores, which the hashing baselines do not rank by.
        report = (
            encoder.report
            if baseline.name == "pooled"
            else replace(report, epochs=encoder.report.epochs, losses=encoder.report.losses)
        )
    report = replace(report, seconds=time.perf_counter() - start)
    return Learned(
        ScoredRows(members, space).outputs(model),
        shared_reports(report, f"pooled {', '.join(rows.features)}", members),
        {member.name: {"training rows": _row_bytes(member)} for member in members},
    )
