"""Items that wait on disk for their transaction, since there may be too many for memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType

from hashfed.items import Item


@contextmanager
def spooled(parts: Iterable[list[Item]], folder: Path) -> Iterator[Iterator[list[Item]]]:
    """Make all the parts now, and give them back one by one. The file has no name, so nobody can alter it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        count = 0
        for part in parts:
            pickler = pickle.Pickler(file)
            pickler.dispatch_table = {MappingProxyType: lambda fields: (dict, (dict(fields),))}
            pickler.dump(list(map(tuple, part)))
            count += 1
        file.seek(0)
        yield (list(map(Item._make, pickle.load(file))) for _ in range(count))
