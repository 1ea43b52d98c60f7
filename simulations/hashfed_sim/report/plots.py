"""The report's plots. Each draws on an empty figure, and sets its size."""

from collections.abc import Collection, Sequence
from itertools import cycle, islice, product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hashfed_sim.report.embedding import Embedding
from hashfed_sim.report.lettering import most_lines, wrapped
from hashfed_sim.report.tables import MOST_OWNERS, RECALLS, WEAKEST, class_distances
from hashfed_sim.simulation.outcome import SimulationResult

WIDTH = 9.0
_MOST_NAMED = 24
_MOST_IN_MATRIX = 300
_MOST_COLUMNS = 6
_MOST_WITH_FIGURES = 12
_LINE = 0.17
_COLOURS = [colormaps["tab10"](number) for number in range(10)]
_BLUE = _COLOURS[0]


def rows_height(names: Collection[str], each: float) -> float:
    """The inches for a row of `each` inches a name, or more where names take several lines."""
    return len(names) * (each + _LINE * (most_lines(names) - 1))


def styles_of(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    looks = cycle(product(["-", "--", "-.", ":"], _COLOURS))
    return {name: {"linestyle": line, "color": c} for name, (line, c) in zip(names, looks, strict=False)}


def _legend(figure: Figure, styles: dict[str, dict[str, Any]], title: str, where: str = "center") -> float:
    """Every entry, below the plot, and the inches that they take. Off centre, it has half of the width."""
    names, room = list(map(wrapped, styles)), figure.get_figwidth() / (1 if where == "center" else 2)
    lines = [Line2D([], [], **style) for style in styles.values()]
    place: Any = f"outside lower {where}"
    for columns in range(min(len(names), _MOST_COLUMNS), 0, -1):
        legend = figure.legend(lines, names, title=title, loc=place, ncols=columns)
        width, height = (pixels / figure.dpi for pixels in legend.get_window_extent().size)
        if width < room - _LINE or columns == 1:
            break
        legend.remove()
    return float(height)


def add_legend(figure: Figure, styles: dict[str, dict[str, Any]], title: str) -> None:
    figure.set_figheight(figure.get_figheight() + _legend(figure, styles, title))


def _grid(axes: Axes, values: NDArray[Any], rows: Sequence[str], columns: Sequence[str], top: float) -> Any:
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    if max(values.shape) <= _MOST_NAMED:
        if len("".join(columns)) > 30:
            # Side by side, long names would overlap. Those that head rows too are referred to by number.
            if rows == columns:
                columns = [str(number) for number in range(1, len(rows) + 1)]
                rows = [f"{name} ({number})" for name, number in zip(rows, columns, strict=True)]
            else:
                axes.tick_params("x", rotation=90)
        axes.set_xticks(range(len(columns)), map(wrapped, columns))
        axes.set_yticks(range(len(rows)), map(wrapped, rows))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def map_matrix(figure: Figure, outcome: SimulationResult) -> None:
    rows = list(dict.fromkeys(d.query_modality for d in outcome.directions))
    columns = list(dict.fromkeys(d.item_modality for d in outcome.directions))
    figure.set_size_inches(
        max(WIDTH, 1.1 * len(columns)), 1.5 + rows_height(rows, 0.45) + 0.07 * min(32, max(map(len, columns)))
    )
    for axes, title in zip(figure.subplots(1, 2, sharey=True), ("MAP", "Chance"), strict=True):
        found = [getattr(d.evaluation, title.lower(), np.nan) for d in outcome.directions]
        values = np.reshape(found, (len(rows), len(columns)))
        _grid(axes, values, rows, columns, 1)
        for (row, column), value in np.ndenumerate(values):
            text = "–" if np.isnan(value) else f"{value:.3f}"
            axes.text(column, row, text, ha="center", va="center", color="white" if value > 0.6 else "black")
        axes.set(title=title, xlabel="Items")
    figure.axes[0].set_ylabel("Queries")


def pair_recalls(figure: Figure, outcome: SimulationResult) -> None:
    found = {d.name: d.recall for d in outcome.directions if d.recall}
    figure.set_size_inches(WIDTH, 1 + rows_height(found, 0.3))
    for cut, axes in enumerate(figure.subplots(1, len(RECALLS), sharey=True)):
        bars = axes.barh(range(len(found)), [recall.found[cut] for recall in found.values()], color=_BLUE)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.plot(
            [recall.chance[cut] for recall in found.values()],
            range(len(found)),
            "k|",
            markersize=14,
            clip_on=False,
        )
        axes.set(title=RECALLS[cut], xlim=(0, 1.2), xticks=(0, 0.5, 1))
    figure.axes[0].set_yticks(range(len(found)), map(wrapped, found))
    figure.axes[0].invert_yaxis()


def precision_recall(figure: Figure, outcome: SimulationResult) -> None:
    scored = [(d, d.evaluation) for d in outcome.directions if d.evaluation]
    asking = list(dict.fromkeys(d.query_modality for d, _ in scored))
    styles = styles_of(list(dict.fromkeys(d.item_modality for d, _ in scored)))
    columns = min(len(asking), 2 if len(asking) == 4 else 3)
    rows = -(-len(asking) // columns)
    figure.set_size_inches(WIDTH, 0.6 + rows * (2.4 if columns == 3 else 3))
    panels = {name: figure.add_subplot(rows, columns, number) for number, name in enumerate(asking, 1)}
    for name, axes in panels.items():
        axes.set(title=wrapped(f"{name} queries"), xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall")
        axes.grid(alpha=0.25)
    for axes in list(panels.values())[::columns]:
        axes.set_ylabel("Precision")
    for d, e in scored:
        name = d.item_modality
        # Items that are coded from the same labels give the same curve, so one must show through the other.
        own: dict[str, Any] = {"linestyle": "--", "zorder": 3} if name == d.query_modality else {}
        panels[d.query_modality].plot(e.recall, e.precision, **styles[name] | own)
    add_legend(figure, styles, "Items")


def convergence(figure: Figure, outcome: SimulationResult) -> None:
    figure.set_size_inches(WIDTH, 3.4)
    # The members of a cohort have one loss between them.
    curves = {
        f"cohort {o.report.cohort['name']}" if o.report.cohort else o.name: o.report.losses
        for o in outcome.owners
        if o.report.losses
    }
    title = "Owner" if len(curves) <= MOST_OWNERS else f"The first {MOST_OWNERS} owners"
    curves = dict(islice(curves.items(), MOST_OWNERS))
    axes, styles = figure.subplots(), styles_of(list(curves))
    for name, losses in curves.items():
        marker = "." if len(losses) < 12 else ""
        axes.plot(range(1, len(losses) + 1), losses, marker=marker, **styles[name])
    axes.set(xlabel="Epoch", ylabel="Training loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    add_legend(figure, styles, title)


def code_map(figure: Figure, embedding: Embedding) -> None:
    figure.set_size_inches(WIDTH, 4.4)
    panels = {"By class": (embedding.classes, "left"), "By modality": (embedding.modalities, "right")}
    heights = []
    for axes, (title, (groups, side)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        looks = zip(cycle(_COLOURS), cycle("o" if groups is embedding.classes else "o^sDvP<"))
        styles: dict[str, dict[str, Any]] = {
            name: {"color": colour, "marker": marker, "linestyle": ""}
            for name, (colour, marker) in zip(dict.fromkeys(groups), looks, strict=False)
        }
        for name, style in styles.items():
            points = embedding.points[np.array(groups) == name].T
            axes.plot(*points, markersize=4, markeredgewidth=0, alpha=0.7, **style)
        heights.append(_legend(figure, styles, "", side))
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#cccccc")
    figure.set_figheight(figure.get_figheight() + max(heights))


def code_distances(figure: Figure, outcome: SimulationResult) -> None:
    space = outcome.space
    names = space.classes[:_MOST_IN_MATRIX]
    named = [f"{name} (00)" for name in names] if len(names) <= _MOST_NAMED else []
    figure.set_size_inches(WIDTH, max(4.2, 0.8 + rows_height(named, 0.2)))
    left, right = figure.subplots(1, 2, width_ratios=(5, 3))
    matrix = np.array([row[: len(names)] for row in islice(class_distances(space), len(names))])
    figure.colorbar(_grid(left, matrix, names, names, space.bits), ax=left)
    left.set_title("Bits apart" + (f", first {len(names)} classes" if names != space.classes else ""))
    if len(names) <= _MOST_WITH_FIGURES:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > 0.6 * space.bits else "black"
            left.text(column, row, str(value), ha="center", va="center", fontsize=8, color=colour)
    pairs = np.zeros(space.bits + 1, int)
    for number, row in enumerate(class_distances(space)):
        pairs += np.bincount(row[:number], minlength=len(pairs))
    apart = np.flatnonzero(pairs)
    right.bar(apart, pairs[apart], width=max(0.8, space.bits / 100), color=_BLUE)
    right.set_xticks(range(0, space.bits + 1, space.bits // 4))
    right.set(xlim=(0, space.bits), xlabel="Bits apart", ylabel="Pairs of classes")
    right.set_title(f"The closest pair differs\nin {apart[0]} of {space.bits} bits")
    right.yaxis.set_major_locator(MaxNLocator(integer=True))


def weakest_classes(figure: Figure, outcome: SimulationResult) -> None:
    scores = dict(islice(outcome.class_maps.items(), WEAKEST))
    figure.set_size_inches(WIDTH, 1.1 + rows_height(scores, 0.26))
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(scores)), list(scores.values()), color=_BLUE), fmt="%.3f", padding=3)
    axes.set_yticks(range(len(scores)), map(wrapped, scores))
    axes.set(
        xlim=(0, 1.08),
        xlabel=f"MAP of the class's queries; over all queries it is {outcome.mean_map:.3f}",
        ylabel="Class",
    )
    axes.invert_yaxis()


def costs(figure: Figure, outcome: SimulationResult) -> None:
    owners = outcome.owners
    measures = {
        "Seconds of training": [owner.report.seconds for owner in owners],
        "Kilobytes sent": [sum(owner.sent.values()) / 1000 for owner in owners],
    }
    panels = zip(figure.subplots(1, 2, sharey=True), measures.items(), strict=True)
    if len(owners) > MOST_OWNERS:
        figure.set_size_inches(WIDTH, 3)
        for axes, (title, values) in panels:
            axes.hist(values, bins=30, range=(0, 1.05 * max(values) or 1), color=_BLUE)
            axes.set_xlabel(title)
        figure.axes[0].set_ylabel("Owners")
        return
    figure.set_size_inches(WIDTH, 1.1 + rows_height([owner.name for owner in owners], 0.26))
    for axes, (title, values) in panels:
        axes.bar_label(axes.barh(range(len(owners)), values, color=_BLUE), fmt="{:,.1f}", padding=3)
        axes.set_xlabel(title)
        axes.margins(x=0.18)
    figure.axes[0].set_yticks(range(len(owners)), [wrapped(owner.name) for owner in owners])
    figure.axes[0].invert_yaxis()
