"""Errors for people who have only the page. Advice that needs the owner's machine goes to its log instead."""

import re

from hashfed.errors import HashfedError, StorageError
from hashfed.runtime.logs import Once
from hashfed.web.refusals import RequestError
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError
from hashfed_client.link.gateway import UnreachableError

ASK_OPERATOR = "Ask whoever runs this page; its log says what to do."

_SENTENCE_END = re.compile(r"(?<=[.?])\s+(?=[A-Z`])")
_OPTIONS_AS_EXAMPLES = re.compile(r"(?:: with|, as in) --.*(?=\.\Z)")
_NEEDS_THE_MACHINE = re.compile(r"`hashfed |(?<![\w'-])--[a-z]|owner\.yaml|`[a-z_]+: |pip install")
_log = Once()


def for_staff(folder: OwnerFolder, text: str) -> list[str]:
    """The sentences of a message, less the advice that names commands, options or settings."""
    text = text.replace(f"{folder.path}/", "").replace(str(folder.path), "this owner's folder")
    first, *advice = (_OPTIONS_AS_EXAMPLES.sub("", part) for part in _SENTENCE_END.split(text))
    return [first, *(part for part in advice if not _NEEDS_THE_MACHINE.search(part))]


def explained(folder: OwnerFolder, error: HashfedError) -> RequestError:
    if isinstance(error, RequestError):
        return error
    cause, *advice = for_staff(folder, str(error))
    if isinstance(error, UnreachableError | ShutOutError | StorageError) or _NEEDS_THE_MACHINE.search(
        str(error)
    ):
        _log.warn(str(error))
    if isinstance(error, UnreachableError):
        fix = "Try again in a moment. Your own collection can still be browsed and labelled."
        return RequestError(503, "unreachable", "The coordinator cannot be reached.", fix)
    if isinstance(error, ShutOutError):
        return RequestError(403, "shut_out", cause, ASK_OPERATOR)
    if isinstance(error, StorageError):
        return RequestError(500, "storage", cause, ASK_OPERATOR)
    if not folder.space_file.exists():
        fix = "Wait until this owner has been started and has reached the coordinator."
        return RequestError(409, "not_ready", "The federation's classes have not arrived yet.", fix)
    usual = ASK_OPERATOR if _NEEDS_THE_MACHINE.search(str(error)) else "Change that, and try again."
    return RequestError(400, "refused", cause, " ".join(advice) or usual)
