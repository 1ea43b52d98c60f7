"""The plots that compare runs. Lines are methods, and the other swept keys make panels."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hashfed_sim.report.lettering import wrapped
from hashfed_sim.report.plots import WIDTH, add_legend, rows_height, styles_of
from hashfed_sim.report.results import MEAN, Results, Summary
from hashfed_sim.simulation.outcome import SimulationResult
from hashfed_sim.simulation.sweep import METHOD, describe

_MOST_PANELS = 6
_MOST_SWEPT_DIRECTIONS = 6

Panels = dict[str, dict[str, list[SimulationResult]]]
"""By a panel's title and a line's name, the runs of each seed."""


def panels_of(results: Results) -> tuple[str, Panels]:
    """The key that the lines differ in, and the first few panels. Of several code lengths, the longest."""
    keys = [key for key in results.runs[0].changes if key != "seed"]
    compared = max(reversed(keys), key=lambda key: (key == METHOD, key != "bits"), default="")
    longest, panels = max(run.outcome.space.bits for run in results.runs), Panels()
    for changes, outcome in results.runs:
        if outcome.headline and (compared == "bits" or outcome.space.bits == longest):
            title = describe({key: changes[key] for key in keys if key != compared})
            name = changes.get(compared, outcome.config.name)
            panels.setdefault(title, {}).setdefault(name, []).append(outcome)
    return compared, dict(islice(panels.items(), _MOST_PANELS))


def _mean_curve(runs: Sequence[SimulationResult]) -> Any:
    """Rounds, bytes and MAP. A seed that ended sooner than another keeps its last figures."""
    curves = [np.array(run.progress, float).T for run in runs if run.progress]
    rounds = np.unique(np.concatenate([curve[0] for curve in curves]))
    return rounds, *(np.mean([np.interp(rounds, c[0], c[row]) for c in curves], axis=0) for row in (1, 2))


def progress(figure: Figure, results: Results) -> None:
    compared, panels = panels_of(results)
    figure.set_size_inches(WIDTH, 0.5 + 2.8 * len(panels))
    styles = styles_of(list(dict.fromkeys(name for lines in panels.values() for name in lines)))
    grid = figure.subplots(len(panels), 2, sharex="col", sharey=True, squeeze=False)
    for (by_rounds, by_bytes), (title, lines) in zip(grid, panels.items(), strict=True):
        for name, runs in lines.items():
            if any(run.progress for run in runs):
                rounds, sent, scores = _mean_curve(runs)
                styles[name] |= {"marker": "."}
                by_rounds.plot(rounds, scores, **styles[name])
                by_bytes.plot(sent / 1e6, scores, **styles[name])
            else:
                styles[name] |= {"linestyle": ":"}
                for axes in (by_rounds, by_bytes):
                    axes.axhline(fmean(run.mean_map or 0 for run in runs), **styles[name])
        for axes in (by_rounds, by_bytes):
            axes.set(title=wrapped(title, 48), xscale="log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.xaxis.set_minor_formatter("")
            axes.grid(alpha=0.25)
        by_rounds.set_ylabel("Mean MAP")
    by_rounds.set(xlabel="Rounds", ylim=(0, None))
    by_bytes.set_xlabel("Megabytes sent by all owners")
    add_legend(figure, styles, compared)


def spread(figure: Figure, results: Results) -> None:
    _, panels = panels_of(results)
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(WIDTH, rows * (1.1 + rows_height(names, 0.3)))
    for number, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        for name, runs in lines.items():
            scores, place = [score for run in runs for score in run.owner_maps.values()], names.index(name)
            axes.boxplot(scores, positions=[place], orientation="horizontal", widths=0.6, whis=(0, 100))
            offsets = np.random.default_rng(0).uniform(-0.2, 0.2, len(scores))
            axes.plot(scores, place + offsets, ".", color="C0", alpha=max(0.1, min(0.7, 30 / len(scores))))
        axes.set_yticks(range(len(names)), [wrapped(name) * (number % columns == 0) for name in names])
        axes.set(title=wrapped(title), xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
        axes.set_xlabel("MAP of an owner's queries")
        axes.grid(axis="x", alpha=0.25)


def sweep(figure: Figure, summaries: Sequence[Summary], measure: str) -> None:
    """The first swept key runs along the axis. Lines are the other keys' settings, or else directions."""
    key, *others = sorted(
        summaries[0].set, key=lambda key: (key == METHOD, key == "bits" and METHOD in summaries[0].set)
    )
    apart = [other for other in others if other != METHOD] if METHOD in others else []
    is_crowded = bool(others) or len({s.direction for s in summaries}) > _MOST_SWEPT_DIRECTIONS + 1
    others, panels = [other for other in others if other not in apart], dict[str, dict[str, list[Summary]]]()
    for summary in summaries:
        if summary.direction == MEAN or not is_crowded:
            name = ", ".join(summary.set[other] for other in others) or summary.direction
            title = describe({other: summary.set[other] for other in apart})
            panels.setdefault(title, {}).setdefault(name, []).append(summary)
    panels, values = (
        dict(islice(panels.items(), _MOST_PANELS)),
        list(dict.fromkeys(s.set[key] for s in summaries)),
    )
    styles = styles_of(list(dict.fromkeys(name for lines in panels.values() for name in lines)))
    for name, style in styles.items():
        style |= {"color": "black"} if name == MEAN else {}
        # Methods have no order for a line to follow.
        style |= {"marker": "o"} | ({"linestyle": ""} if key == METHOD else {})
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(WIDTH, 3.8 * rows)
    for number, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, number + 1, sharey=figure.axes[0] if number else None)
        for name, points in lines.items():
            places = [values.index(point.set[key]) for point in points]
            means = [point.figures[measure].mean for point in points]
            spreads = [point.deviation(measure) or 0 for point in points]
            axes.errorbar(places, means, spreads, capsize=3, **styles[name])
        axes.set_xticks(range(len(values)), [wrapped(v, 100 // (columns * len(values))) for v in values])
        axes.set(title=wrapped(title), xlabel=key)
        axes.set_ylabel((f"Mean {measure}" if is_crowded else measure) * (number % columns == 0))
        axes.grid(alpha=0.25)
    add_legend(figure, styles, ", ".join(others) or "Direction")
