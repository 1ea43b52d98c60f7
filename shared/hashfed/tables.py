"""Tables for people (Markdown, which also reads well in a terminal) and for programs (JSON, CSV)."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

Cell = str | int | float | None


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that other people's words cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def moment(seconds: float | None) -> str:
    """A Unix time in this machine's time zone."""
    return "" if seconds is None else datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")


def _shown(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return printable(cell).replace("|", "\\|")
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 1000 else f"{cell:.3f}"


def _inert(cell: Cell) -> Cell:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: list[Sequence[Cell]] = field(default_factory=list)
    note: str = ""

    def add(self, *cells: Cell) -> None:
        self.rows.append(cells)

    def records(self) -> list[dict[str, Cell]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def text(self) -> str:
        lines = [[_shown(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        grid = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return "\n\n".join(part for part in (self.title, grid, self.note) if part)

    def csv(self) -> str:
        out = io.StringIO()
        csv.writer(out).writerows([_inert(cell) for cell in row] for row in (self.columns, *self.rows))
        return out.getvalue()


def render(tables: Sequence[Table], as_json: bool) -> str:
    if as_json:
        return json.dumps([{"title": t.title, "note": t.note, "rows": t.records()} for t in tables], indent=2)
    return "\n\n".join(table.text() for table in tables)
