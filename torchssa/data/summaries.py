"""Summaries over the cells of a cohort."""

import numpy as np

MAX_BINS = 80


def band(values: np.ndarray) -> np.ndarray:
    """The 5% quantile, mean and 95% quantile of [cells, times] values, as [3, times]."""
    by_time = np.array(values.T, order="C")
    low, high = np.quantile(by_time, [0.05, 0.95], axis=1, overwrite_input=True)
    return np.stack([low, by_time.mean(axis=1), high])


def spans_decades(values: np.ndarray) -> bool:
    """Whether counts are so skewed that a linear axis would squeeze a low mode into one bin."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.999])
    return bool(
        values.dtype.kind == "i" and values.min() >= 0 and high > max(200, 30 * low, 8 * middle)
    )


def histogram(values: np.ndarray, logarithmic: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Heights and edges. Counts get bins that each hold a whole number of counts.

    A height is the share of cells in the bin or, if `logarithmic`, in a decade of 1 + count.
    """
    finite = values[np.isfinite(values)]
    bins = int(np.clip(2 * np.sqrt(len(finite)), 1, MAX_BINS))
    if values.dtype.kind != "i":
        counts, edges = np.histogram(finite, bins)
        return counts / len(values), edges
    least = finite.min()
    if logarithmic:
        edges = np.unique(np.rint(np.geomspace(least + 1, finite.max() + 2, bins + 1))) - 1.5
        return np.histogram(finite, edges)[0] / len(values) / np.diff(np.log10(1 + edges)), edges
    width = (finite.max() - least) // bins + 1
    counts = np.bincount((finite - least) // width)
    return counts / len(values), least - 0.5 + width * np.arange(len(counts) + 1)
