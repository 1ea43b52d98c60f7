"""What an extractor is, and those that other packages provide."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray


class Extractor(Protocol):
    """A plug-in is a class like this, made with no arguments, under the entry point `hashfed.extractors`."""

    revision: str
    """Changes whenever the same item would get other features."""

    def read(self, item: Path | str) -> Any:
        """Decode one file or text. An OSError or a ValueError skips it."""

    def extract(self, decoded: Sequence[Any]) -> NDArray[Any]:
        """One row of features for each."""


def plugins() -> EntryPoints:
    return entry_points(group="hashfed.extractors")


@lru_cache
def load_plugin(name: str) -> Extractor:
    extractor: Extractor = plugins()[name].load()()
    return extractor
