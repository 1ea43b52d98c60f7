"""`report.html`, with its plots as files, its figures as CSV, and its summary as LaTeX and Markdown."""

import base64
import io
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import jinja2
import matplotlib.style
import yaml
from matplotlib.figure import Figure

from hashfed.runtime.logs import log
from hashfed.tables import moment
from hashfed_sim.report import comparisons, plots, tables
from hashfed_sim.report.embedding import embed
from hashfed_sim.report.lettering import fonts_for
from hashfed_sim.report.results import Results, versions
from hashfed_sim.report.summary import SummaryTable, divisor_note
from hashfed_sim.simulation.sweep import describe

T = TypeVar("T")

_DOTS_AN_INCH = 170
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "font.size": 9.5,
    "legend.frameon": False,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # A class may have dollar signs in its name.
    "text.parse_math": False,
}


def write_report(results: Results, folder: Path) -> None:
    """The plots show the first run, and a sweep's comparison."""
    run, figures, pictures = results.runs[0], results.figures(), {}
    outcome = run.outcome
    for part in ("plots", "figures", "tables"):
        (folder / part).mkdir()

    settings = yaml.safe_dump(outcome.config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
    swept = [value for one in results.runs for value in one.changes.values()]
    families, has_fonts = fonts_for("".join([*outcome.space.classes, *swept]))
    if not has_fonts:
        log.warning(
            "No font on this machine has all the characters of the names, so the files in plots/ show boxes "
            "for some. Install one, such as Noto Sans CJK. report.html uses its reader's fonts instead."
        )

    def plot(name: str, draw: Callable[[Figure, T], None], subject: T) -> None:
        style = _STYLE | {"font.family": [*families, "sans-serif"]}
        with matplotlib.style.context(["default", style]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(layout="constrained", dpi=_DOTS_AN_INCH)
            draw(figure, subject)
            figure.savefig(png := folder / "plots" / f"{name}.png")
            # The layout is found, and finding it is most of the work.
            figure.set_layout_engine("none")
            figure.savefig(png.with_suffix(".pdf"))
            if not has_fonts:
                figure.savefig(drawing := io.BytesIO(), format="svg")
        kind, content = ("png", png.read_bytes()) if has_fonts else ("svg+xml", drawing.getvalue())
        pictures[name] = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

    for name, measure in (("sweep", "MAP"), ("sweep-pairs", tables.RECALLS[0])):
        if summaries := [s for s in results.summaries() if s.set and measure in s.figures]:
            plot(name, partial(comparisons.sweep, measure=measure), summaries)
    compared = [
        one for lines in comparisons.panels_of(results)[1].values() for runs in lines.values() for one in runs
    ]
    if any(one.progress for one in compared):
        plot("progress", comparisons.progress, results)
    if any(len(one.owner_maps) > 1 for one in compared):
        plot("spread", comparisons.spread, results)
    if outcome.mean_recalls:
        plot("pairs", plots.pair_recalls, outcome)
    if outcome.headline:
        plot("map", plots.map_matrix, outcome)
        plot("precision-recall", plots.precision_recall, outcome)
        plot("weakest-classes", plots.weakest_classes, outcome)
    if embedding := embed(outcome):
        plot("tsne", plots.code_map, embedding)
        figures["tsne"] = embedding.table()
    if any(owner.report.losses for owner in outcome.owners):
        plot("convergence", plots.convergence, outcome)
    plot("class-codes", plots.code_distances, outcome)
    plot("owners", plots.costs, outcome)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        results=results,
        outcome=outcome,
        setting=describe(run.changes),
        tables=tables.all_tables(outcome, results.k),
        pictures=pictures,
        settings=settings,
        divisor_note=divisor_note(results),
        versions=versions(),
        written=moment(time.time()),
    )
    texts = {f"figures/{name}.csv": table.csv() for name, table in figures.items()}
    for name, measure in {"map": "MAP", "map-at-k": f"MAP@{results.k}", "pairs": tables.RECALLS[0]}.items():
        if summary := SummaryTable.of(results, measure):
            texts |= {f"tables/{name}.tex": summary.latex(), f"tables/{name}.md": summary.markdown()}
    for name, text in (texts | {"report.html": page, "results.json": results.json()}).items():
        (folder / name).write_bytes(text.encode())
