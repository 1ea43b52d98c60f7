"""The kinds of input that this owner reads, and which modality an upload is for."""

from pathlib import PurePath

from hashfed.data.formats.folders import media_kind
from hashfed.errors import HashfedError
from hashfed_client.store.records import DetailRecord, Trained

# HDF5 and MATLAB files are left out, because they can point at other files on this machine.
_FEATURE_SUFFIXES = (".npy", ".npz", ".csv", ".tsv")
_RAW_FILES = {"image": "a picture", "audio": "a recording", "text": "a text file", "file": "a raw file"}


def input_kinds(trained: Trained | None, details: DetailRecord | None = None) -> dict[str, str]:
    """What each modality reads, for those whose views one file can fill."""
    if details and not (trained or details.embeds):
        return {known.part: "features" for known in details.modalities.values()}
    extractors = trained.extractors if trained else {}
    kinds = {name: {spec["kind"] for spec in specs} for name, specs in extractors.items()}
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1}


def wanted_files(trained: Trained | None, details: DetailRecord | None) -> str:
    suffixes = ", ".join(_FEATURE_SUFFIXES)
    if not trained and input_kinds(trained, details):
        return f"rows of vectors like those of its items ({suffixes})"
    wanted = [
        _RAW_FILES.get(kind) or f"rows of {sum(trained.widths[name]):,} {name} features ({suffixes})"
        for name, kind in input_kinds(trained).items()
        if trained
    ]
    wanted += [_RAW_FILES[kind] for kind in details.embeds] if details else []
    return " or ".join(dict.fromkeys(wanted))


def modality_of_file(
    trained: Trained | None, name: str, chosen: str | None, details: DetailRecord | None = None
) -> str:
    """A modality of raw media gets only raw media, since it would follow the paths in a table."""
    kind = "features" if PurePath(name).suffix.lower() in _FEATURE_SUFFIXES else media_kind(name)
    fitting = [
        modality
        for modality, reads in input_kinds(trained, details).items()
        if reads in (kind, "file") and chosen in (None, modality)
    ]
    if not fitting:
        raise HashfedError(
            f"This owner cannot read {name}{f' as {chosen}' if chosen else ''}. "
            f"Give {wanted_files(trained, details) or 'classes or one of its items in place of a file'}."
        )
    if len(fitting) > 1:
        raise HashfedError(f"{name} could be {' or '.join(fitting)}. Choose which to read it as.")
    return fitting[0]
