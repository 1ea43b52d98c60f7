"""What every benchmark is given."""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BenchOptions:
    data: Path
    """The folder of public data sets."""
    quick: bool = False
    """Small sizes that check the benchmark itself; the figures mean little."""
    only: tuple[str, ...] = ()
    """The parts to run; all of them if empty."""
    plots: Path | None = None
    """The folder for the parts that draw a plot; without it they draw none."""
    against: Path | None = None
    """The source folder of another release, for the benchmarks that can measure it too."""
    items: int = 1_000_000
    """The number of codes at the broker."""

    def wants(self, part: str) -> bool:
        return not self.only or part in self.only


def say(text: str) -> None:
    """Progress goes to standard error, so that standard output holds only the result."""
    print(text, file=sys.stderr, flush=True)
