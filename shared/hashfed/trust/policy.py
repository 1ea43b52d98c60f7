"""An owner's policy. The broker applies it to published codes, and the owner to held ones."""

import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.config.owner import Policy
from hashfed.wire import broker_pb2 as pb


def policy_message(policy: Policy) -> pb.Policy:
    allow = None if policy.allow is None else pb.Values(values=policy.allow)
    return pb.Policy(allow=allow, **policy.model_dump(exclude={"allow", "previews"}))


def allows(policy: pb.Policy, owner: str, asker: str) -> bool:
    is_listed = not policy.HasField("allow") or asker in policy.allow.values
    return asker == owner or (is_listed and asker not in policy.deny)


def max_k_for(policy: pb.Policy, owner: str, asker: str) -> int | None:
    return policy.max_k if policy.HasField("max_k") and asker != owner else None


class RateLimits(NamedTuple):
    """Some owners' limits on one asker, in columns, so that a thousand cost a search little more than one."""

    owners: list[str]
    places: NDArray[np.intp]
    per_minute: NDArray[np.float64]


class Allowances:
    """What one asker has used of each owner's rate limit. Each allowance refills steadily."""

    def __init__(self, asker: str) -> None:
        self._asker = asker
        self._lock = threading.Lock()
        self._places: dict[str, int] = {}
        self._spent, self._when = np.zeros(0), np.zeros(0)

    def limits(self, policies: Mapping[str, pb.Policy]) -> RateLimits:
        owners = [
            o for o, policy in policies.items() if policy.HasField("queries_per_minute") and o != self._asker
        ]
        with self._lock:
            places = [self._places.setdefault(owner, len(self._places)) for owner in owners]
            more = np.zeros(len(self._places) - len(self._spent))
            self._spent, self._when = np.append(self._spent, more), np.append(self._when, more)
        per_minute = [policies[owner].queries_per_minute for owner in owners]
        return RateLimits(owners, np.array(places, np.intp), np.array(per_minute, float))

    def charge(self, limits: RateLimits, queries: float) -> list[str]:
        """Charge every owner that has room for the queries, and return the others."""
        owners, places, per_minute = limits
        if not owners:
            return []
        with self._lock:
            minute = time.monotonic() / 60
            spent = np.maximum(self._spent[places] - (minute - self._when[places]) * per_minute, 0) + queries
            over = (spent > per_minute).nonzero()[0]
            if len(over):
                spent[over] -= queries
            self._spent[places], self._when[places] = spent, minute
        return [owners[number] for number in over.tolist()]
