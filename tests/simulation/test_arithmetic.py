"""The kernels' own elementary functions and random numbers, against libm and the definition."""

import numba
import numpy as np
import pytest

from torchssa.simulation import arithmetic

RNG = np.random.default_rng(0)


def over(function, *arrays):
    if len(arrays) == 1:
        return numba.njit(lambda x: np.array([function(a) for a in x]))(*arrays)
    return numba.njit(lambda x, y: np.array([function(x[j], y[j]) for j in range(len(x))]))(*arrays)


def test_log():
    x = np.concatenate([RNG.random(50_000), 10 ** RNG.uniform(-300, 300, 50_000), [1 - 2**-53]])
    np.testing.assert_allclose(over(arithmetic.quick_log, x), np.log(x), rtol=2e-15)


def test_exp():
    x = np.append(RNG.uniform(-700, 700, 100_000), [0, -np.inf, np.inf, np.nan])
    np.testing.assert_allclose(over(arithmetic.quick_exp, x), np.exp(x), rtol=5e-16)


def test_pow():
    special = [0, 1, 2, 3, -2, -3, 0.5, -0.5]
    x, y = (grid.ravel() for grid in np.meshgrid([*special, 1e5, np.nan], special))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(over(arithmetic.quick_pow, x, y), x**y, rtol=1e-13)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves(name):
    x = np.concatenate([RNG.uniform(-10, 10, 50_000), RNG.uniform(0, 1e8, 50_000), [0]])
    ours = over(getattr(arithmetic, name), x)
    np.testing.assert_allclose(ours, getattr(np, name)(x), rtol=0, atol=5e-16)
    assert ours[-1] == (name == "cos")


def test_uniform_is_xoroshiro128_plus():
    def rotate(x, k):
        return (x << k | x >> 64 - k) % 2**64

    step = numba.njit(lambda a, b: arithmetic.uniform(a, b))
    a, b = 0x0123456789ABCDEF, 0xFEDCBA9876543210
    for _ in range(100):
        drawn, *state = step(np.uint64(a), np.uint64(b))
        assert drawn == (((a + b) % 2**64 >> 12) + 0.5) / 2**52
        a, b = rotate(a, 24) ^ a ^ b ^ ((a ^ b) << 16) % 2**64, rotate(a ^ b, 37)
        assert state == [a, b]


def test_floor():
    x = np.concatenate(
        [RNG.normal(0, 9, 999), [0, -3, 2.5, -0.5, 2**52 - 0.5, -1e300, np.inf, np.nan]]
    )
    np.testing.assert_array_equal(over(arithmetic.floor, x), np.floor(x))
