import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from hashfed.cohort.masking import MaskError, Masks, add


def cohort(size, contexts=None):
    keys = {f"m{number}": X25519PrivateKey.generate() for number in range(size)}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    masks = {
        name: Masks(name, key, public, (contexts or {}).get(name, b"terms")) for name, key in keys.items()
    }
    return masks, {"m0": b""} | masks["m0"].seals()


def summed(messages):
    return add(messages, len(messages[0]))


@given(st.lists(st.binary(min_size=24, max_size=24), min_size=3, max_size=7), st.integers(0, 10**6))
def test_every_member_reads_the_sum_of_the_contents(contents, step):
    masks, seals = cohort(len(contents))
    total = summed([own.mask(step, content) for own, content in zip(masks.values(), contents, strict=True)])
    assert {own.unmask(step, total, seals[name]) for name, own in masks.items()} == {summed(contents)}


def test_all_that_the_coordinator_sees_of_zeros_looks_random():
    masks, _ = cohort(3)
    first, second = ([own.mask(step, bytes(8192)) for own in masks.values()] for step in (0, 1))
    sums = [summed(first), summed(first[1:]), summed(second)]
    seen = [np.frombuffer(message, np.uint8) for message in (*first, *second, *sums)]
    for number, message in enumerate(seen):
        assert 0.48 < np.unpackbits(message).mean() < 0.52
        assert all((message == other).mean() < 0.02 for other in seen[:number])
    # No step's stream is another's, shifted along.
    assert first[1][4096:4128] not in second[1]


def test_a_total_without_a_member_or_of_another_step_is_refused():
    masks, seals = cohort(4)
    messages = [own.mask(5, bytes(8)) for own in masks.values()]
    for step, total in [(5, summed(messages[:3])), (6, summed(messages))]:
        with pytest.raises(MaskError, match="do not cancel"):
            masks["m1"].unmask(step, total, seals["m1"])


def test_a_member_that_was_shown_other_terms_reads_nothing():
    masks, seals = cohort(3, {"m2": b"other terms"})
    total = summed([own.mask(0, bytes(8)) for own in masks.values()])
    for name, own in masks.items():
        with pytest.raises(MaskError):
            own.unmask(0, total, seals[name])
