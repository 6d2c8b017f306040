import numpy as np

from torchssa.model.smoothing import smooth_curve

TIMES = np.array([0, 1, 2, 3, 4, 6, 8, 10, 15, 20, 25, 30.0])
GRID = np.linspace(0, 30, 3001)


def pulse(t):
    return (t / 5) ** 2 * np.exp(2 - 2 * t / 5)


def test_it_is_ridge_regression_with_a_free_constant():
    def design(t):
        bumps = np.exp(-0.5 * ((t[:, None] - TIMES) / (1.5 * np.gradient(TIMES))) ** 2)
        return np.column_stack([np.ones(len(t)), bumps])

    x = design(TIMES)
    weights = np.linalg.solve(x.T @ x + 0.01 * np.diag([0] + [1] * 12), x.T @ pulse(TIMES))
    curve = smooth_curve(TIMES, pulse(TIMES), ridge=0.01, width=1.5)
    np.testing.assert_allclose(curve.at(GRID), design(GRID) @ weights, atol=1e-7)
    assert curve.at(np.array(99.0)) == curve.at(np.array(30.0))


def test_by_default_it_removes_noise_and_is_monotone_between_its_breaks():
    times = np.linspace(0, 30, 61)
    curve = smooth_curve(times, pulse(times) + np.random.default_rng(0).normal(0, 0.05, 61))
    assert np.sqrt(np.mean((curve.at(GRID) - pulse(GRID)) ** 2)) < 0.05 * 0.7
    for start, end in zip(curve.breaks, curve.breaks[1:], strict=False):
        steps = np.diff(curve.at(np.linspace(start, end, 200)))
        assert (steps > -1e-12).all() or (steps < 1e-12).all()


def test_it_does_not_depend_on_units():
    scaled = smooth_curve(60 * TIMES, 1000 * pulse(TIMES)).at(60 * GRID)
    np.testing.assert_allclose(scaled / 1000, smooth_curve(TIMES, pulse(TIMES)).at(GRID), atol=1e-8)
