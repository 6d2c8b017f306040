"""Independent answers, and comparisons whose tolerances come from standard errors."""

import math

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import expm_multiply

#: The chance that a correct simulator fails one comparison of distributions.
ALPHA = 1e-5


def last(cohort, name):
    return cohort[name][:, -1].cpu().numpy()


def assert_moments(sample, mean, variance):
    """The mean within 4 standard errors, and the variance within 5."""
    centred = (np.asarray(sample) - round(mean)).astype(float)
    if variance == 0:
        assert (centred == mean - round(mean)).all()
        return
    n, kurtosis = len(centred), stats.kurtosis(centred, fisher=False)
    assert abs(centred.mean() - (mean - round(mean))) < 4 * math.sqrt(variance / n)
    assert abs(centred.var(ddof=1) / variance - 1) < 5 * math.sqrt((kurtosis - 1) / n)


def assert_distribution(sample, pmf):
    """A chi-squared test of counts against `pmf[count]`. Rare counts and the tail share a bin."""
    expected = len(sample) * np.asarray(pmf)
    observed = np.bincount(sample, minlength=len(pmf))[: len(pmf)]
    common = expected >= 10
    observed = np.append(observed[common], len(sample) - observed[common].sum())
    expected = np.append(expected[common], max(len(sample) - expected[common].sum(), 0))
    assert stats.poisson.sf(observed[-1] - 1, expected[-1] + 1e-6) > ALPHA
    if expected[-1] < 10:
        observed, expected = observed[:-1], expected[:-1]
    statistic = ((observed - expected) ** 2 / expected).sum()
    assert stats.chi2.sf(statistic, max(len(expected) - 1, 1)) > ALPHA


def assert_poisson(sample, mean):
    assert_moments(sample, mean, mean)
    assert_distribution(sample, stats.poisson.pmf(np.arange(int(3 * mean + 50)), mean))


def master_equation(start, channels, time, most=60):
    """The states and their probabilities. A channel is (change, propensity(state))."""
    index, entries = {tuple(start): 0}, []
    states = [tuple(start)]
    for column, state in enumerate(states):
        for change, propensity in channels:
            if rate := propensity(state):
                target = tuple(x + d for x, d in zip(state, change, strict=True))
                entries.append((column, column, -rate))
                if max(target) <= most:
                    if target not in index:
                        index[target] = len(states)
                        states.append(target)
                    entries.append((index[target], column, rate))
    rows, columns, rates = zip(*entries or [(0, 0, 0.0)], strict=True)
    generator = sparse.csc_array((rates, (rows, columns)), shape=(len(states),) * 2)
    probabilities = expm_multiply(generator * time, np.eye(1, len(states))[0])
    assert probabilities.sum() > 1 - 1e-7
    return np.array(states), probabilities
