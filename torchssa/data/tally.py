"""One quantity's histogram and moments at each time, in a form that adds up without rounding.

Sums are whole numbers or fractions, and bins are aligned powers of two, the narrowest that cover
the values. A tally of some cells is thus the same however they were split and added up.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

_LIMB = 21
#: The most rows whose products of limbs add up within 63 bits.
_MOST_ROWS = 2**18
_MANTISSA = 53


@dataclass(frozen=True, eq=False)
class Tally:
    """Bin j holds the values from (first + j) * 2**shift up to the next bin's."""

    whole: bool
    most_bins: int
    first: int
    shift: int
    counts: np.ndarray  # [times, bins]
    #: Of the finite values and of their squares, as ints or Fractions: [2, times].
    sums: np.ndarray
    #: The sum of the values that are not finite, [times].
    beyond: np.ndarray

    def __add__(self, other: Tally) -> Tally:
        filled = [tally for tally in (self, other) if tally.counts.size] or [self]
        shift = max(tally.shift for tally in filled)
        low = min(t.first >> (shift - t.shift) for t in filled)
        high = max((t.first + t.counts.shape[1] - 1) >> (shift - t.shift) for t in filled)
        wider = _widening(low, high, self.most_bins)
        first, shift = low >> wider, shift + wider
        counts = np.zeros((len(self.counts), (high >> wider) - first + 1), np.int64)
        for tally in filled:
            own, start = tally.counts, (tally.first >> (shift - tally.shift)) - first
            if shift > tally.shift:
                bins = (tally.first + np.arange(own.shape[1])) >> min(63, shift - tally.shift)
                own = np.add.reduceat(own, np.unique(bins, return_index=True)[1], axis=1)
            counts[:, start : start + own.shape[1]] += own
        with np.errstate(invalid="ignore"):
            sums, beyond = self.sums + other.sums, self.beyond + other.beyond
        return Tally(self.whole, self.most_bins, first, shift, counts, sums, beyond)

    @property
    def edges(self) -> np.ndarray:
        """[bins + 1]"""
        steps = self.first + np.arange(self.counts.shape[1] + 1)
        return steps << self.shift if self.whole else np.ldexp(steps.astype(float), self.shift)

    def mean(self, cells: int) -> np.ndarray:
        return np.where(self.beyond, self.beyond, _rounded(self.sums[0], cells))

    def variance(self, cells: int) -> np.ndarray:
        spread = cells * self.sums[1] - self.sums[0] ** 2
        return np.where(self.beyond, np.nan, _rounded(spread, cells**2))


def tally_of(values: np.ndarray, most_bins: int) -> Tally:
    """Of [cells, times] whole numbers or float64."""
    if len(values) > _MOST_ROWS:
        half = len(values) // 2
        return tally_of(values[:half], most_bins) + tally_of(values[half:], most_bins)
    if values.dtype.kind == "f":
        return _of_reals(values, most_bins)
    values = values.astype(np.int64, copy=False)
    low, high = int(values.min()), int(values.max())
    if max(-low, high) ** 2 * len(values) < 2**63:
        sums = np.array([values.sum(0), np.einsum("ct,ct->t", values, values)]).astype(object)
    else:
        sums = _exact_sums(values, np.zeros_like(values))
    shift = _widening(low, high, most_bins)
    counts = _counts(values >> shift if shift else values, low >> shift, high >> shift)
    return Tally(True, most_bins, low >> shift, shift, counts, sums, np.zeros(values.shape[1]))


def _of_reals(values: np.ndarray, most_bins: int) -> Tally:
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        beyond = np.where(finite, 0, values).sum(0)
    low, high = values.min(where=finite, initial=np.inf), values.max(where=finite, initial=-np.inf)
    values = np.where(finite, values, 0)
    fractions, exponents = np.frexp(values)
    sums = _exact_sums(np.ldexp(fractions, _MANTISSA).astype(np.int64), exponents - _MANTISSA)
    if low > high:
        return Tally(False, most_bins, 0, 0, np.zeros((len(beyond), 0), np.int64), sums, beyond)
    # No bin is narrower than the spacing of the largest values.
    finest = math.frexp(math.ulp(max(-low, high)))[1] - 1
    first, last = (math.floor(Fraction(end) / Fraction(2) ** finest) for end in (low, high))
    wider = _widening(first, last, most_bins)
    first, last, shift = first >> wider, last >> wider, finest + wider
    scaled = np.ldexp(values, -shift)
    bins = np.floor(scaled).astype(np.int64) - ((scaled == 0) & (values < 0))
    counts = _counts(np.where(finite, bins, last + 1), first, last + 1)[:, :-1]
    return Tally(False, most_bins, first, shift, counts, sums, beyond)


def _widening(first: int, last: int, most_bins: int) -> int:
    """How many times bins must double before those from `first` to `last` are few enough."""
    return next(k for k in range(65) if (last >> k) - (first >> k) < most_bins)


def _counts(bins: np.ndarray, first: int, last: int) -> np.ndarray:
    times, width = bins.shape[1], last - first + 1
    places = bins + (width * np.arange(times) - first)
    return np.bincount(places.ravel(), minlength=times * width).reshape(times, width)


def _exact_sums(digits: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """The sums over cells of digits * 2**exponents, and of their squares: [2, times]."""
    times, least = digits.shape[1], int(exponents.min())
    present = np.bincount((exponents - least).ravel()) > 0
    powers = np.flatnonzero(present).tolist()
    places = ((present.cumsum() - 1)[exponents - least] * times + np.arange(times)).ravel()
    flat, mask = digits.ravel(), 2**_LIMB - 1
    a, b, c = flat & mask, flat >> _LIMB & mask, flat >> 2 * _LIMB
    sums = np.zeros((2, times), object)
    terms = [a, b, c], [a * a, 2 * a * b, 2 * a * c + b * b, 2 * b * c, c * c]
    for degree, limbs in enumerate(terms, 1):
        weights = np.array([1 << degree * power for power in powers], object)
        for position, limb in enumerate(limbs):
            table = np.zeros(len(powers) * times, np.int64)
            np.add.at(table, places, limb)
            sums[degree - 1] += (
                weights @ table.reshape(-1, times).astype(object) << _LIMB * position
            )
        sums[degree - 1] *= Fraction(2) ** (degree * least)
    return sums


def _rounded(numerators: np.ndarray, denominator: int) -> np.ndarray:
    def nearest(value: int | Fraction) -> float:
        try:
            return float(value / denominator)
        except OverflowError:
            return math.inf

    return np.array([nearest(value) for value in numerators])
