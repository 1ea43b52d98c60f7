import numpy as np
import pytest

from hashfed import CodeSpace, HashfedError, Index
from hashfed.filters import parse_filters
from hashfed.query import filter_of

VALUES = ["200", "1990", "1991", "1991.0", " 1992", "1991-05-31", "1992-01", "c. 1991", "a;b", "x=1"]


@pytest.mark.parametrize(
    ("written", "passed"),
    [
        (["f=1991", "f=a;b", "f=x=1"], ["1991", "a;b", "x=1"]),
        (["f >= 1991"], ["1991", "1991.0", " 1992", "1991-05-31", "1992-01"]),
        (["f>1990", "f<=1991"], ["1991", "1991.0", "1991-05-31"]),
        (["f<1e3"], ["200"]),
        (["f>1991-05-30"], [" 1992", "1991-05-31", "1992-01"]),
        (["f!=1991", "f!=200", "f<1992"], ["1990", "1991.0", "1991-05-31"]),
        (["f=200", "f=1990", "f>1000"], ["1990"]),
    ],
)
def test_numbers_and_dates_compare_as_such(written, passed):
    where = filter_of(parse_filters(written))
    assert [value for value in [*VALUES, None] if value in where["f"]] == passed


@pytest.mark.parametrize(("written", "words"), [("year", "NAME=VALUE"), ("year>=199O", "number or date")])
def test_what_cannot_be_a_filter_is_refused(written, words):
    with pytest.raises(HashfedError, match=words):
        filter_of(parse_filters([written]))


def test_a_mapping_without_signs_stands_for_its_keys():
    assert filter_of({"year": {1990: 3, 1991: 1}}) == {"year": {"1990", "1991"}}


def test_a_name_may_hold_a_sign_of_order():
    assert parse_filters(["age>18=yes", "age>18"]) == {"age>18": {"=": ["yes"]}, "age": {">": ["18"]}}


def test_an_index_filters_by_a_range():
    space = CodeSpace.build(["a", "b"], 16)
    index, codes = Index(space), space.encode_labels(np.ones((4, 2), bool))
    index.add(range(4), codes, fields={"year": ["9", "10", "11", "12"]})
    assert sorted(index.search(codes[:1], where={"year": {">": 9, "!=": [11]}})[0].ids) == [1, 3]
