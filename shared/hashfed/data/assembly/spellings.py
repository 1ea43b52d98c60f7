"""Matching ids and file names that two sources spell differently."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from urllib.parse import unquote

from hashfed.data.formats.table import fold

_MOST_CANDIDATES = 20
_ENDING = re.compile(r"(?<=.)(\.nii)?\.([a-z]\w{1,4}|0+)([?#].*)?$")


def _steps(name: str) -> tuple[str, ...]:
    """A path's folders and name, without letter case, suffix, leading zeros and kind of space."""
    text = re.sub(r"(?<![\d.])0+(?=\d)", "", _ENDING.sub("", fold(unquote(name))))
    return tuple(step for step in re.split(r"[/\\]", re.sub(r"[ _-]+", "_", text)) if step not in ("", "."))


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def respelt(ours: Collection[str], theirs: Collection[str]) -> dict[str, list[str]]:
    """For each of `ours` that `theirs` lacks, those of `theirs` that could be it in another spelling."""
    if not (left := [name for name in ours if name not in theirs]):
        return {}
    steps = {name: _steps(name) for name in theirs}
    ending_in: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, path in steps.items():
        for at in range(len(path)):
            ending_in[path[at:]].append(name)
    found: dict[str, list[str]] = {}
    moved: dict[str, list[str]] = {}
    for name in left:
        path = _steps(name)
        tail = next((path[at:] for at in range(len(path)) if path[at:] in ending_in), ())
        if names := ending_in.get(tail, [])[:_MOST_CANDIDATES]:
            whole = [other for other in names if steps[other] == tail] or names * (tail == path)
            exact = [other for other in whole or names if _file_name(other) == _file_name(name)]
            is_complete = len(names) < _MOST_CANDIDATES
            (found if whole else moved)[name] = exact if exact and is_complete else whole or names
    # Where most paths agree, cat/1.jpg is not dog/1.jpg. Where few do, they are another machine's.
    if len(moved) > len(ours) - len(left) + len(found):
        uses = Counter(names[0] for names in found.values())
        found |= {name: names for name, names in moved.items() if names[0] not in uses}
    return found
