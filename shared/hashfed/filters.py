"""Filters on items' fields. Publishers' and holders' items pass or fail by this same code."""

import operator
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from hashfed.errors import HashfedError

Filter = Mapping[str, Container[str]]
"""An item passes if it has each of these fields, with a value that is in the field's container."""

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SIGNS = ("=", "!=", *_ORDERS)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ]\d.*)?)?)?", re.ASCII)
# A < or > with an = after it is part of the name, as in age>18=yes.
_WRITTEN = re.compile(r"(.+?)(!=|<=|>=|=|[<>](?!.*=))(.*)", re.DOTALL)
_MOST_BOUNDS = 16


def _date(text: str) -> tuple[int, ...]:
    found = _DATE.fullmatch(text)
    return tuple(int(part) for part in found.groups() if part) if found else ()


def _is_within(value: str, sign: str, bound: str) -> bool:
    if _NUMBER.fullmatch(value) and _NUMBER.fullmatch(bound):
        return bool(_ORDERS[sign](Decimal(value), Decimal(bound)))
    # Dates are compared as far as both go, so that every day of 1991 is <= 1991.
    parts = list(zip(_date(value), _date(bound), strict=False))
    return bool(parts and _ORDERS[sign](*zip(*parts, strict=True)))


@dataclass(frozen=True)
class Condition:
    """The values that equal any of those after "=", and that pass every other comparison."""

    comparisons: frozenset[tuple[str, str]]
    """Signs with their values."""

    @classmethod
    def of(cls, name: str, comparisons: Iterable[tuple[str, str]]) -> "Condition":
        made = cls(frozenset(comparisons))
        for sign, value in made.comparisons:
            if sign not in _SIGNS:
                raise HashfedError(f"The filter on {name!r} has {sign!r}. Choose from {', '.join(_SIGNS)}.")
            if sign in _ORDERS and not (_NUMBER.fullmatch(value) or _date(value)):
                raise HashfedError(
                    f"The filter {name} {sign} {value!r} has no number or date to compare with. "
                    "Give one, such as 1990, 2.5 or 1990-05-31."
                )
        if len(made._bounds) > _MOST_BOUNDS:
            raise HashfedError(f"The filter on {name!r} has too many bounds. Give a lower and an upper one.")
        return made

    @cached_property
    def _bounds(self) -> list[tuple[str, str]]:
        return [(sign, value) for sign, value in self.comparisons if sign in _ORDERS]

    @cached_property
    def _lists_values(self) -> bool:
        return any(sign == "=" for sign, _ in self.comparisons)

    def __contains__(self, value: object) -> bool:
        return (
            isinstance(value, str)
            and (("=", value) in self.comparisons or not self._lists_values)
            and ("!=", value) not in self.comparisons
            and all(_is_within(value.strip(), sign, bound) for sign, bound in self._bounds)
        )


def passing(name: str, comparisons: Iterable[tuple[str, str]]) -> Container[str]:
    """A plain set where that will do, since parties of every release can filter by one."""
    condition = Condition.of(name, comparisons)
    if all(sign == "=" for sign, _ in condition.comparisons):
        return frozenset(value for _, value in condition.comparisons)
    return condition


def has_conditions(where: Filter) -> bool:
    return any(isinstance(values, Condition) for values in where.values())


def parse_filters(written: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Filters such as `year>=1990`, in the form that a search takes. Spaces around the sign are dropped."""
    where: dict[str, dict[str, list[str]]] = {}
    for text in written:
        if not (found := _WRITTEN.fullmatch(text)):
            raise HashfedError(
                f"The filter {text!r} needs the form NAME=VALUE. Use one of {', '.join(_SIGNS)} as its sign."
            )
        name, sign, value = found.groups()
        if sign != "=" or name.endswith(" "):
            name, value = name.strip(), value.strip()
        where.setdefault(name, {}).setdefault(sign, []).append(value)
    return where
