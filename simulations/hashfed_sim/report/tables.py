"""One run's figures as tables, by the name of the CSV file that each goes to."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from hashfed.space.codespace import CodeSpace
from hashfed.tables import Table
from hashfed_sim.simulation.outcome import CUTS, SimulationResult

RECALLS = [f"R@{cut}" for cut in CUTS]
WEAKEST = 12
MOST_OWNERS = 40
"""The most that a plot, a note or the terminal names one by one."""
_CHUNK_CLASSES = 256


def class_distances(space: CodeSpace) -> Iterator[NDArray[np.int64]]:
    """For each class, the Hamming distance from its code to every class's."""
    codes = space.class_codes.astype(np.float32)
    for start in range(0, len(space.classes), _CHUNK_CLASSES):
        yield from ((space.bits - codes[:, start : start + _CHUNK_CLASSES].T @ codes) / 2).astype(np.int64)


def quality(outcome: SimulationResult, k: int) -> Table:
    columns = ["Queries", "Items", "MAP", "Chance", f"MAP@{k}", f"P@{k}"]
    counts = ["Query rows", "Nothing relevant", "From labels", "By encoder"]
    table = Table("Quality in each direction", [*columns, *["Match"] * outcome.has_details, *counts])
    notes = []
    for d in outcome.directions:
        e = d.evaluation
        figures = (e.map, e.chance, e.map_at_k, e.precision_at_k) if e else (None,) * 4
        counted = (d.queries, e.without_relevant if e else None, d.from_labels, d.items - d.from_labels)
        table.add(d.query_modality, d.item_modality, *figures, *[d.match] * outcome.has_details, *counted)
        if d.without_details:
            effect = "are never found by content" if "content" in d.match else "match by class alone"
            notes.append(
                f"{d.without_details:,} {d.item_modality} items have no detail code of an asker's model, "
                f"and {effect}."
            )
        if d.unlabelled_queries:
            notes.append(
                f"{d.unlabelled_queries:,} {d.query_modality} queries have no label, and are ranked but not "
                f"scored{' by class' if d.recall else ''}."
            )
        if d.unlabelled_items:
            effect = (
                f"so their rankings {'have no MAP' if d.recall else 'are not scored'}"
                if d.unlabelled_items == d.items
                else "and are never relevant"
            )
            notes.append(f"{d.unlabelled_items:,} {d.item_modality} items have no label, {effect}.")
    if outcome.headline:
        first, count = outcome.headline[0][0], len(outcome.headline)
        where = "across modalities" if first.is_across else "within a modality"
        notes.insert(
            0,
            f"Mean MAP {outcome.mean_map:.3f} over {count} direction{'s' * (count > 1)} {where}; "
            f"chance is {outcome.mean_chance:.3f}.",
        )
    if outcome.directions:
        notes.append("The last two columns count the items by how they were coded.")
        if outcome.has_details:
            notes[-1] += " The classes' names count as an encoder."
    else:
        notes.append("No owner has `queries`, so nothing was ranked. Add that block to an owner.")
    table.note = "\n".join(dict.fromkeys(notes))
    return table


def pairs(outcome: SimulationResult) -> Table:
    table = Table(
        "Finding the very item",
        ["Queries", "Items", *RECALLS, f"Chance {RECALLS[-1]}", "Queries with a pair"],
        note="R@k is the share of the queries with a pair that find one among their first k hits.",
    )
    for d in outcome.directions:
        if d.recall:
            table.add(
                d.query_modality, d.item_modality, *d.recall.found, d.recall.chance[-1], d.recall.queries
            )
    return table


def owners(outcome: SimulationResult) -> Table:
    columns = ["Owner", "Modalities", "Model", "Codes", "Training rows", "Items", "Validation", "Seconds"]
    warned = [o for o in outcome.owners if o.report.warnings]
    notes = [f"{o.name}: {warning}" for o in warned[:MOST_OWNERS] for warning in o.report.warnings]
    if more := len(warned[MOST_OWNERS:]):
        notes.append(f"results.json has the warnings of {more:,} more owners.")
    table = Table(
        "Owners",
        [*columns, "Bytes sent", *["Detail model"] * outcome.has_details],
        note="\n".join(notes),
    )
    for o in outcome.owners:
        described = (o.name, ", ".join(o.views), o.report.model, o.codes, o.report.rows, o.items)
        table.add(
            *described,
            o.report.score,
            o.report.seconds,
            sum(o.sent.values()),
            *[o.detail or ""] * outcome.has_details,
        )
    return table


def sent(outcome: SimulationResult) -> Table:
    kinds = sorted({kind for owner in outcome.owners for kind in owner.sent})
    return Table(
        "Bytes that each owner sent",
        ["Owner", *map(str.capitalize, kinds)],
        [[owner.name, *(owner.sent.get(kind, 0) for kind in kinds)] for owner in outcome.owners],
        "The bytes of the arrays that the method sends, and of the items' codes."
        if outcome.in_memory
        else "From each owner's ledger. Features, files and model weights never leave."
        + " Detail codes and content queries reveal roughly what an item shows or says."
        * outcome.has_details,
    )


def views(outcome: SimulationResult) -> Table:
    table = Table(
        "What each view adds",
        ["Owner", "Modality", "View", "Source", "Adds"],
        note="How far the owner's validation score falls without the view.",
    )
    for owner in outcome.owners:
        for modality, gains in owner.report.view_gains.items():
            for number, (source, gain) in enumerate(zip(owner.views[modality], gains, strict=True), 1):
                table.add(owner.name, modality, number, source, gain)
    return table


def alpha(outcome: SimulationResult) -> Table:
    table = Table("Each modality's weight (α) by class", ["Owner", "Class", "Modality", "Alpha"])
    for owner in outcome.owners:
        if len(weights := owner.report.alpha) > 1:
            for name in next(iter(weights.values())):
                table.rows += [(owner.name, name, modality, weights[modality][name]) for modality in weights]
    return table


def cohorts(outcome: SimulationResult) -> Table:
    table = Table(
        "Cohorts",
        ["Owner", "Cohort", "Its classes", "Own classes", "Validation", "Validation alone"],
        note="Both scores are on the owner's own validation rows, and so on its own classes.",
    )
    for owner in outcome.owners:
        if (facts := owner.report.cohort) and not outcome.in_memory:
            counts = facts["classes"], facts["own_classes"]
            table.add(owner.name, facts["name"], *counts, owner.report.score, facts["own_score"])
    return table


def weakest_classes(outcome: SimulationResult) -> Table:
    return Table("The weakest classes", ["Class", "MAP"], [*islice(outcome.class_maps.items(), WEAKEST)])


def by_class(outcome: SimulationResult) -> Table:
    table = Table("Quality by the query's class", ["Queries", "Items", "Class", "Query rows", "MAP"])
    for d in outcome.directions:
        table.rows += [(d.query_modality, d.item_modality, name, *row) for name, row in d.by_class.items()]
    return table


def by_owner(outcome: SimulationResult) -> Table:
    table = Table("Quality by the asking owner", ["Queries", "Items", "Owner", "Query rows", "MAP"])
    for d in outcome.directions:
        table.rows += [(d.query_modality, d.item_modality, name, *row) for name, row in d.by_owner.items()]
    return table


def spread(outcome: SimulationResult) -> Table:
    table = Table(
        "The MAP of each owner's queries",
        ["Owners", "Least", "Lower quartile", "Median", "Upper quartile", "Most", "Deviation"],
    )
    if scores := list(outcome.owner_maps.values()):
        table.add(len(scores), *np.quantile(scores, (0, 0.25, 0.5, 0.75, 1)).tolist(), float(np.std(scores)))
    return table


def progress(outcome: SimulationResult) -> Table:
    return Table("Quality by round", ["Round", "Bytes sent", "MAP"], list(outcome.progress))


def curves(outcome: SimulationResult) -> Table:
    table = Table("Precision and recall", ["Queries", "Items", "Rank", "Recall", "Precision"])
    for d in outcome.directions:
        if e := d.evaluation:
            points = zip(e.ranks.tolist(), e.recall.tolist(), e.precision.tolist(), strict=True)
            table.rows += [(d.query_modality, d.item_modality, *point) for point in points]
    return table


def losses(outcome: SimulationResult) -> Table:
    rows = [(o.name, *point) for o in outcome.owners for point in enumerate(o.report.losses, 1)]
    return Table("Training loss", ["Owner", "Epoch", "Loss"], list(rows))


def nearest_classes(outcome: SimulationResult) -> Table:
    space = outcome.space
    table = Table("The nearest other class code", ["Class", "Nearest", "Bits apart"])
    for number, distances in enumerate(class_distances(space)):
        distances[number] = space.bits + 1
        table.add(space.classes[number], space.classes[distances.argmin()], int(distances.min()))
    return table


def all_tables(outcome: SimulationResult, k: int) -> dict[str, Table]:
    return {
        "quality": quality(outcome, k),
        "pairs": pairs(outcome),
        "owners": owners(outcome),
        "sent": sent(outcome),
        "views": views(outcome),
        "alpha": alpha(outcome),
        "cohorts": cohorts(outcome),
        "classes": by_class(outcome),
        "weakest-classes": weakest_classes(outcome),
        "by-owner": by_owner(outcome),
        "spread": spread(outcome),
        "progress": progress(outcome),
        "precision-recall": curves(outcome),
        "convergence": losses(outcome),
        "class-codes": nearest_classes(outcome),
    }
