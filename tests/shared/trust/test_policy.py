from unittest.mock import patch

from hashfed.trust.policy import Allowances
from hashfed.wire import broker_pb2 as pb

POLICIES = {
    "slow": pb.Policy(queries_per_minute=6),
    "fast": pb.Policy(queries_per_minute=60),
    "open": pb.Policy(),
    "asker": pb.Policy(queries_per_minute=1),
}


def test_each_allowance_refills_at_its_own_rate_and_a_refusal_costs_nothing():
    allowances = Allowances("asker")
    alone, everyone = allowances.limits({"fast": POLICIES["fast"]}), allowances.limits(POLICIES)
    for second, limits, queries, refusing in (
        (0, everyone, 6, []),
        (0, everyone, 1, ["slow"]),
        (0, alone, 53, []),
        (0.5, everyone, 1, ["slow", "fast"]),
        (10.1, everyone, 1, []),
        (10.1, everyone, 9, ["slow"]),
        (3600, everyone, 61, ["slow", "fast"]),
    ):
        with patch("time.monotonic", return_value=100 + second):
            assert allowances.charge(limits, queries) == refusing, second
