from types import SimpleNamespace

import pytest

from hashfed_client.page.api.errors import for_staff


@pytest.mark.parametrize(
    ("advice", "kept"),
    [
        ("Copy or save it again.", ["Copy or save it again."]),
        ("Save it as UTF-8, or give its source an `encoding`, such as cp1252.", ["Save it as UTF-8."]),
        ("Say which one is meant: with --as to search.", ["Say which one is meant."]),
        ("Set `detail` in /home/owner.yaml, or match by class.", ["Match by class."]),
        ("Give this source `header: true` or `header: false`.", []),
        ("Name it, as in {file: a.csv, header: true}.", ["Name it."]),
        ("If it has moved, run `hashfed owner join`. Try again.", ["Try again."]),
    ],
)
def test_only_advice_that_staff_can_follow_is_kept(advice, kept):
    assert for_staff(SimpleNamespace(path="/home"), f"/home/a.csv is bad. {advice}") == [
        "a.csv is bad.",
        *kept,
    ]
