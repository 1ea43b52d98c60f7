"""Errors for people who have only the page. Advice that needs the owner's machine goes to its log instead."""

import re
from itertools import takewhile

from hashfed.errors import HashfedError, StorageError
from hashfed.runtime.logs import Once
from hashfed.web.refusals import RequestError
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError
from hashfed_client.link.gateway import UnreachableError

ASK_OPERATOR = "Ask whoever runs this page; its log says what to do."

_SENTENCE_END = re.compile(r"(?<=[.?])\s+(?=[A-Z`])")
_CLAUSE = re.compile(r"(?:^|[,:;] )(?:`[^`]*`|\{[^}]*\}|(?![,:;] ).)*", re.DOTALL)
_NEEDS_THE_MACHINE = re.compile(
    r"`(?!after`|next`)[a-z][^`]*`|(?<![\w'-])--[a-z]|owner\.yaml|pip install|\{file: "
)
_log = Once()


def _followable(advice: str) -> str:
    """The sentence up to its first clause that needs the machine, or else its last alternative, if any."""
    clauses = _CLAUSE.findall(advice)
    start = list(takewhile(lambda clause: not _NEEDS_THE_MACHINE.search(clause), clauses))
    if start == clauses:
        return advice
    if start and not advice.startswith(("If ", "To ", "For ", "Where ")):
        return f"{''.join(start)}."
    last = clauses[-1].partition(", or ")[2]
    return "" if _NEEDS_THE_MACHINE.search(last) else last[:1].upper() + last[1:]


def for_staff(folder: OwnerFolder, text: str) -> list[str]:
    """The sentences of a message, less the advice that names commands, options or settings."""
    text = text.replace(f"{folder.path}/", "").replace(str(folder.path), "this owner's folder")
    cause, *advice = _SENTENCE_END.split(text)
    return [cause, *filter(None, map(_followable, advice))]


def explained(folder: OwnerFolder, error: HashfedError) -> RequestError:
    if isinstance(error, RequestError):
        return error
    cause, *advice = for_staff(folder, str(error))
    needs_machine = _NEEDS_THE_MACHINE.search(str(error))
    if needs_machine or isinstance(error, UnreachableError | ShutOutError | StorageError):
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
    usual = ASK_OPERATOR if needs_machine else "Change that, and try again."
    return RequestError(400, "refused", cause, " ".join(advice) or usual)
