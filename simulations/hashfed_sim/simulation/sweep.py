"""The variants of a federation's settings: `--set KEY=A,B`, and the file's `sweep` and `methods`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

from hashfed.config.cohort import STRATEGY_KEYS
from hashfed.config.federation import BaselineName, Experiment, FederationConfig, SimulatedOwner
from hashfed.config.loading import parse, read_yaml
from hashfed.errors import HashfedError, did_you_mean

METHOD = "method"
_MOST_RUNS = 1_000
_BLOCKS = ("train", "items", "queries", "detail", "split", "cohort")
"""A key within one of these changes only for the owners that have it, if any do."""
_SHORT_FORMS = {"cohort": "name", "detail": "model", "baseline": "name"}
_FEDERATION_KEYS = [key for key in FederationConfig.model_fields if key not in Experiment.model_fields]
_METHODS: dict[str, dict[str, Any]] = {
    "cohort": {"baseline": None, "cohort": dict.fromkeys(["strategy", *STRATEGY_KEYS])},
    **{name: {"baseline": None, "cohort.strategy": name} for name in ("FedAvg", "FedProx", "FedAdam")},
    **{name: {"baseline": name} for name in get_args(BaselineName)},
}


class Variant(NamedTuple):
    changes: dict[str, str]
    """The value of each key that is swept."""
    config: FederationConfig


def describe(changes: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def variants(file: Path, options: Sequence[str]) -> list[Variant]:
    """The settings for every combination of the options' values; the last option varies fastest."""
    document = read_yaml(file)
    given = {key: document.pop(key) for key in Experiment.model_fields if key in document}
    experiment = parse(Experiment, given, str(file))
    axes = {key: _values(f"{file}: sweep.{key}", key, values) for key, values in experiment.sweep.items()}
    if experiment.methods:
        axes.setdefault(METHOD, list(experiment.methods))
    axes |= _axes(options)
    if (runs := math.prod(map(len, axes.values()))) > _MOST_RUNS:
        raise HashfedError(f"The sweep has {runs:,} runs. Give fewer values: the most is {_MOST_RUNS:,}.")
    found = []
    for values in product(*axes.values()):
        changes, changed = dict(zip(axes, values, strict=True)), document
        origin = f"{file} with {describe(changes)}" if changes else str(file)
        method = _method(changes[METHOD], experiment) if METHOD in changes else {}
        try:
            for key, value in (*_dotted(method), *(item for item in changes.items() if item[0] != METHOD)):
                changed = _changed(changed, key, value)
        except HashfedError as error:
            raise HashfedError(f"{origin}: {error}") from error
        swept = {key: value for key, value in changes.items() if len(axes[key]) > 1}
        found.append(Variant(swept, parse(FederationConfig, changed, origin)))
    return found


def _values(place: str, key: str, given: str | Sequence[str | None]) -> list[str]:
    listed = given.split(",") if isinstance(given, str) else given
    values = ["null" if value is None else value.strip() for value in listed]
    if not all([*key.split("."), *values, values]):
        raise HashfedError(f"{place} is incomplete. Write KEY=VALUE, or KEY=A,B for a sweep.")
    return list(dict.fromkeys(values))


def _axes(options: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for option in options:
        key, _, text = option.partition("=")
        if (key := key.strip()) in axes:
            raise HashfedError(f"--set has {key} twice. Give all of its values at once: {key}=A,B.")
        axes[key] = _values(f"--set {option}", key, text)
    return axes


def _method(name: str, experiment: Experiment) -> dict[str, Any]:
    """The keys that it changes. The file's methods come before hashfed's."""
    methods = _METHODS | experiment.methods
    folded = {known.casefold(): keys for known, keys in methods.items()}
    if name.casefold() not in folded:
        hint = did_you_mean(name, methods) or f" Choose from {', '.join(methods)}, or add it under `methods`."
        raise HashfedError(f"There is no method {name!r}.{hint}")
    return methods.get(name, folded[name.casefold()]) or {}


def _dotted(keys: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """A method's nested keys change only what they name."""
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{start}{key}.")
        else:
            yield f"{start}{key}", "null" if value is None else value


def _changed(document: dict[str, Any], key: str, value: object) -> dict[str, Any]:
    """An owner's key changes for all owners, and `owners.NAME.KEY` for one."""
    path, owners = key.split("."), document.get("owners")
    if path[0] != "owners" and path[0] in _FEDERATION_KEYS:
        return _with(document, path, value)
    if not isinstance(owners, list) or not all(isinstance(owner, dict) for owner in owners):
        # Parsing says what is wrong with them.
        return document
    if path[0] == "owners":
        names = [str(owner.get("name")) for owner in owners]
        if len(path) < 3 or path[1] not in names:
            raise HashfedError(f"write {key} as owners.NAME.KEY, with one of {', '.join(names)}.")
        chosen, path = [name == path[1] for name in names], path[2:]
    elif path[0] in SimulatedOwner.model_fields:
        chosen = [len(path) == 1 or path[0] not in _BLOCKS or path[0] in owner for owner in owners]
    else:
        keys = [METHOD, *_FEDERATION_KEYS, *SimulatedOwner.model_fields]
        hint = did_you_mean(path[0], keys) or " Use a key of the federation, or of an owner."
        raise HashfedError(f"there is no key {path[0]!r}.{hint}")
    changed = [
        _with(owner, path, value) if is_chosen or not any(chosen) else owner
        for owner, is_chosen in zip(owners, chosen, strict=True)
    ]
    return document | {"owners": changed}


def _with(section: object, path: Sequence[str], value: object) -> dict[str, Any]:
    """A copy, since YAML's anchors let owners share a section. The value `null` removes the key."""
    copy = dict(section) if isinstance(section, dict) else {}
    if len(path) > 1:
        inner = copy.get(path[0])
        if isinstance(inner, str | int):
            # A cohort, a detail model or a source, written in short.
            inner = {_SHORT_FORMS.get(path[0], "file"): inner}
        copy[path[0]] = _with(inner, path[1:], value)
    elif value == "null":
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy
