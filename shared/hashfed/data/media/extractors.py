"""What an extractor is, and which one a source gets."""

from collections.abc import Sequence
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray


class Extractor(Protocol):
    """A plug-in's entry point, in the group `hashfed.extractors`, is a class like this one, made with no arguments."""

    @property
    def revision(self) -> str:
        """Changes whenever the same item would get other features."""

    def read(self, item: Path | str) -> Any:
        """Decode one file or text. An OSError or a ValueError skips it."""

    def extract(self, decoded: Sequence[Any]) -> NDArray[Any]:
        """One row of features for each."""


def plugins() -> EntryPoints:
    return entry_points(group="hashfed.extractors")
