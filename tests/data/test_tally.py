"""Tallies against rational arithmetic."""

import functools
import operator
from fractions import Fraction

import numpy as np
import pytest

from torchssa.data.tally import tally_of

RNG = np.random.default_rng(1)
CASES = {
    "counts": RNG.poisson([3, 9], (200, 2)),
    "wide": RNG.integers(-(10**6), 10**7, (200, 2)),
    "huge, with a small spread": 2**62 - RNG.integers(1, 9, (200, 2)),
    "reals": RNG.normal(size=(200, 2)),
    "every size": RNG.normal(size=(200, 2)) * 10.0 ** RNG.integers(-320, 150, (200, 2)),
    "zeros, then more": np.repeat([[0.0, 0.0], [0.1, -3e-9]], 100, axis=0),
}


@pytest.mark.parametrize("name", CASES)
def test_a_tally_is_exact_however_it_is_added_up(name):
    values = CASES[name]
    whole = tally_of(values, 50)
    for column, mean, variance, counts in zip(
        values.T.tolist(), whole.mean(200), whole.variance(200), whole.counts, strict=True
    ):
        exact = sum(map(Fraction, column)) / 200
        assert mean == float(exact)
        assert variance == float(sum((Fraction(x) - exact) ** 2 for x in column) / 200)
        bins = np.searchsorted(whole.edges, column, "right") - 1
        assert counts.tolist() == np.bincount(bins, minlength=len(counts)).tolist()
    assert whole.counts.shape[1] <= 50
    parts = [tally_of(part, 50) for part in np.split(values, [1, 3, 100, 190])]
    for order in (parts, parts[::-1]):
        added = functools.reduce(operator.add, order)
        np.testing.assert_equal(vars(added), vars(whole))


def test_values_that_are_not_finite_spoil_only_their_own_time():
    values = np.array([[np.nan, np.inf, -np.inf, np.inf], [1, 2, np.inf, np.inf]])
    values = np.column_stack([values, [np.nan, np.nan]])
    tally = tally_of(values[:1], 4) + tally_of(values[1:], 4)
    np.testing.assert_equal(tally.mean(2), [np.nan, np.inf, np.nan, np.inf, np.nan])
    assert np.isnan(tally.variance(2)).all() and tally.counts.sum(1).tolist() == [1, 1, 0, 0, 0]
    assert tally_of(np.array([[np.nan, 1.0], [0, 2]]), 4).variance(2)[1] == 0.25
