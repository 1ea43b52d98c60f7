"""A simulation's summary as a paper prints it: methods by directions and code lengths."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from hashfed.tables import printable
from hashfed_sim.report.results import MEAN, Results, Spread
from hashfed_sim.simulation.sweep import METHOD

_MOST_COLUMNS = 6
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "→": r"$\rightarrow$"},
    # After the end of a row, LaTeX would read these as its arguments.
    **{"[": "{[}", "*": "{*}"},
}
_DIVISORS = {
    "min": "k or the number of relevant items, whichever is less",
    "relevant": "the number of relevant items",
    "found": "the number of relevant items in the first k hits",
}


def divisor_note(results: Results) -> str:
    return f"MAP@k divides by {_DIVISORS[results.divisor]}."


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text)).replace("--", "-{}-")


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


class _Column(NamedTuple):
    direction: str
    bits: int


@dataclass(frozen=True)
class SummaryTable:
    """Rows that differ only in their last key make a group, whose best figures are bold."""

    caption: str
    keys: Sequence[str]
    rows: Mapping[tuple[str, ...], Mapping[_Column, Spread]]

    @classmethod
    def of(cls, results: Results, measure: str) -> "SummaryTable | None":
        """None if no run has this measure."""
        first = results.runs[0]
        keys = sorted((key for key in first.changes if key not in ("bits", "seed")), key=METHOD.__eq__)
        places = {key: list(dict.fromkeys(run.changes[key] for run in results.runs)) for key in keys}
        found = [summary for summary in results.summaries() if measure in summary.figures]
        across = {d.name for run in results.runs for d in run.outcome.directions if d.is_across}
        shown = [s for s in found if s.direction in across] or [s for s in found if s.direction != MEAN]
        rows: dict[tuple[str, ...], dict[_Column, Spread]] = {}
        for summary in sorted(shown, key=lambda s: [places[key].index(s.set[key]) for key in keys]):
            name = tuple(summary.set[key] for key in keys) or (first.outcome.config.name,)
            rows.setdefault(name, {})[_Column(summary.direction, summary.bits)] = summary.figures[measure]
        if not rows:
            return None
        seeds = max(summary.seeds for summary in shown)
        spread = f"Mean and standard deviation over {seeds} seeds." if seeds > 1 else "One seed."
        note = f" {divisor_note(results)}" * measure.startswith("MAP@")
        if len(rows) > 1:
            note += f" Bold marks the best of the rows that differ only in {keys[-1]}."
        return cls(f"{measure} on {first.outcome.config.name}. {spread}{note}", keys or ["federation"], rows)

    def _parts(self) -> Iterator[list[_Column]]:
        """Runs of whole directions that are narrow enough for a page."""
        columns = dict.fromkeys(column for row in self.rows.values() for column in row)
        directions = list(dict.fromkeys(column.direction for column in columns))
        lengths = sorted({column.bits for column in columns})
        step = max(1, _MOST_COLUMNS // len(lengths))
        for start in range(0, len(directions), step):
            yield [_Column(name, bits) for name in directions[start : start + step] for bits in lengths]

    def _groups(
        self, columns: Sequence[_Column], text: Callable[[str], str], bold: str, deviation: str
    ) -> Iterator[list[list[str]]]:
        for _, alike in groupby(self.rows.items(), lambda row: row[0][:-1]):
            rows, lines = dict(alike), []
            for name, row in rows.items():
                cells = list(map(text, name))
                for column in columns:
                    if column not in row:
                        cells.append("")
                        continue
                    mean, spread = f"{row[column].mean:.3f}", row[column].deviation
                    best = max(other[column].mean for other in rows.values() if column in other)
                    cells.append(bold.format(mean) if len(rows) > 1 and mean == f"{best:.3f}" else mean)
                    cells[-1] += "" if spread is None else deviation.format(spread)
                lines.append(cells)
            yield lines

    def markdown(self) -> str:
        parts = [_markdown(self.caption)]
        for columns in self._parts():
            head = list(map(_markdown, [*self.keys, *(f"{name}, {bits} bits" for name, bits in columns)]))
            groups = self._groups(columns, _markdown, "**{}**", " ± {:.3f}")
            lines = [head, ["---"] * len(head), *(line for group in groups for line in group)]
            parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        return "\n\n".join(parts) + "\n"

    def latex(self) -> str:
        """It needs no package."""
        lines = []
        for columns in self._parts():
            spans = [(name, len(list(same))) for name, same in groupby(columns, lambda one: one.direction)]
            head = [
                [""] * len(self.keys) + [rf"\multicolumn{{{n}}}{{c}}{{{_latex(name)}}}" for name, n in spans],
                [*map(_latex, self.keys), *(f"{bits} bits" for _, bits in columns)],
            ]
            lines += [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"]
            lines.append(rf"\caption{{{_latex(self.caption)}}}\smallskip")
            lines += [rf"\begin{{tabular}}{{{'l' * len(self.keys)}{'c' * len(columns)}}}", r"\hline"]
            for group in (head, *self._groups(columns, _latex, r"\textbf{{{}}}", r"{{\tiny$\pm${:.3f}}}")):
                lines += [*(" & ".join(cells) + r" \\" for cells in group), r"\hline"]
            lines += [r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)
