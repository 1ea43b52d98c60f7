"""Dividing one data set's rows among owners."""

import numpy as np

from hashfed.config.federation import Way
from hashfed.errors import HashfedError
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_LEAST_ROWS = 10
_MOST_DRAWS = 1_000


def _strata(labels: Labels) -> Indices:
    """Each row's rarest class, which is the one that a split could lose. Unlabelled rows get -1."""
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    return np.where(labels.any(axis=1), by_rarity[labels[:, by_rarity].argmax(axis=1)], -1)


def parts_of(holder: Indices, owners: int) -> list[Indices]:
    """Each owner's row numbers, ascending, from each row's owner."""
    return np.split(np.argsort(holder, kind="stable"), np.cumsum(np.bincount(holder, minlength=owners))[:-1])


def split_rows(
    labels: Labels,
    owners: int,
    by: Way = "even",
    *,
    alpha: float = 0.5,
    seed: int = 0,
    min_rows: int | None = None,
) -> list[Indices]:
    """Each owner's row numbers, ascending, given the label matrix (n, c). Every row goes to one owner.

    `even` deals each class out like cards, and `classes` gives each class to one owner. `dirichlet` draws
    each class's shares from Dirichlet(alpha), and `sizes` draws one set of shares for all rows. Both draw
    until every owner has `min_rows`. Without it they try for ten, or half of an even part, and otherwise
    keep the last draw, in which an owner may have no rows.
    """
    rng, strata = np.random.default_rng(seed), _strata(labels)
    order = np.lexsort((rng.random(len(labels)), strata))
    holder = np.empty(len(labels), np.intp)
    holder[order] = np.arange(len(labels)) % owners
    classes = np.unique(strata[strata >= 0])
    if by in ("dirichlet", "classes") and not len(classes):
        raise HashfedError(
            f"`by: {by}` divides the rows by their labels, and they have none. Use `by: even`."
        )
    if by == "classes":
        if owners > len(classes):
            raise HashfedError(
                f"{len(classes)} classes cannot be split among {owners} owners. Use fewer owners."
            )
        for turn, number in enumerate(rng.permutation(classes)):
            holder[strata == number] = turn % owners
    elif by in ("dirichlet", "sizes"):
        groups = [rng.permutation(order)] if by == "sizes" else [order[strata[order] == k] for k in classes]
        drawn = np.concatenate(groups)
        least = max(1, min(_LEAST_ROWS, len(drawn) // (2 * owners))) if min_rows is None else min_rows
        for _ in range(_MOST_DRAWS):
            for rows in groups:
                ends = np.cumsum(rng.dirichlet(np.full(owners, alpha)))[:-1]
                holder[rows] = np.searchsorted(ends, (np.arange(len(rows)) + 0.5) / len(rows))
            if np.bincount(holder[drawn], minlength=owners).min() >= least:
                break
        else:
            if min_rows:
                raise HashfedError(
                    f"With alpha {alpha:g}, some of the {owners:,} owners always get fewer than "
                    f"{min_rows:,} rows. Raise alpha, lower min_rows or use fewer owners."
                )
    return parts_of(holder, owners)
