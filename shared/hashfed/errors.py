"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class HashfedError(Exception):
    """A problem that the user can fix. Its text names the place, the cause and the way out."""


class StorageError(HashfedError):
    """A file or database cannot be written or read, for a reason outside the program that may pass."""


class OutageError(StorageError):
    """The database server cannot be reached, or cannot work just now."""


class DamageError(StorageError):
    """Stored state is missing or damaged. Going on could lose or disclose something, so the party stops."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the choice nearest to `word`; or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), folded, n=1, cutoff=0.5)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
