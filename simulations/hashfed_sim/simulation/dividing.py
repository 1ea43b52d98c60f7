"""One entry's `split`: its owners' names, and their rows of each block."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from hashfed.config.blocks import Block, Source
from hashfed.config.federation import MOST_PARTS, SimulatedOwner, Split
from hashfed.data.assembly.parts import located
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError
from hashfed.storage import Indices
from hashfed_sim.simulation.members import labels_of
from hashfed_sim.splits import parts_of, split_rows

Division = dict[str, dict[str, Indices]]
"""For each owner and block, the places of its rows among the entry's."""
ColumnReader = Callable[[Block, Source], Mapping[int, str]]
"""A column's value for each of a block's rows, by the row's number in its file."""


def divide(
    owner: SimulatedOwner, whole: Mapping[str, LoadedBlock], classes: int, seed: int, read: ColumnReader
) -> Division:
    split, names = owner.split, owner.names
    assert split
    main = next(iter(whole))
    parts: dict[str, list[Indices]] = {}
    if split.by == "column":
        names, parts = _by_column(owner, split, whole, read)
    for key, rows in whole.items():
        with located(f"for {key}"):
            if key == main and len(names) > len(rows):
                raise HashfedError(
                    f"{len(rows):,} rows cannot be split among {len(names):,} owners. Use fewer owners."
                )
            if key not in parts:
                by = split.by if key == main and key != "queries" else "even"
                parts[key] = split_rows(
                    labels_of(rows, classes),
                    len(names),
                    by,
                    alpha=split.alpha,
                    seed=seed,
                    min_rows=split.min_rows,
                )
    return {name: {key: parts[key][number] for key in whole} for number, name in enumerate(names)}


def _column_in(block: Block, main: Block, column: Source) -> Source | None:
    """A bare name is a column of the table of labels. Another block has it too if it reads the same files."""
    if column.is_bare and "." not in column.file:
        return block.labels and Source(file=block.labels.file, part=column.file)
    files = [{source.file for _, source in one.sources()} for one in (block, main)]
    return column if column.file in files[0] or files[0] == files[1] else None


def _by_column(
    owner: SimulatedOwner, split: Split, whole: Mapping[str, LoadedBlock], read: ColumnReader
) -> tuple[list[str], dict[str, list[Indices]]]:
    assert split.column
    main, values, spelt = getattr(owner, next(iter(whole))), {}, dict[str, str]()
    for key, rows in whole.items():
        with located(f"for {key}"):
            if source := _column_in(getattr(owner, key), main, split.column):
                found = read(getattr(owner, key), source)
                written = [found[number].strip() for number in rows.numbers.tolist()]
                if "" in written:
                    raise HashfedError(
                        f"{source} is blank for the row with the id {rows.ids[written.index('')]!r}. Fill it "
                        "in, or leave the row out with `rows`."
                    )
                values[key] = [value.casefold() for value in written]
                spelt = dict(zip(values[key], written, strict=True)) | spelt
            elif not values:
                raise HashfedError(f"it has no table of labels. Write the column as FILE:{split.column}.")
    ordered = sorted(spelt)
    if not (split.owners or 1) <= len(ordered) <= MOST_PARTS:
        raise HashfedError(
            f"{split.column} has {len(ordered):,} different values, and needs {split.owners or 1:,} to "
            f"{MOST_PARTS:,}. Choose another column, or fewer owners."
        )
    names = owner.names
    if not split.owners:
        names = [re.sub(r"[^A-Za-z0-9_-]+", "_", f"{owner.name}-{spelt[value]}")[:63] for value in ordered]
        if len({name.lower() for name in names}) < len(names):
            names = [f"{owner.name[:56]}-{number}" for number in range(1, len(names) + 1)]
    holder = {value: number % len(names) for number, value in enumerate(ordered)}
    return names, {
        key: parts_of(np.array([holder[value] for value in own]), len(names)) for key, own in values.items()
    }
