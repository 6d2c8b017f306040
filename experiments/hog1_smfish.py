"""Fit the smFISH counts of Munsky et al. 2018 from far off, and score the replicate they left out.

python experiments/hog1_smfish.py [STL1|CTT1] [seed]
"""

import sys
import time
from pathlib import Path

import numpy as np
from hog1_smfish_model import counts_of, model_of, published

import torchssa as ts

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
SCORES = "-log likelihood {:.1f}; held out {:.1f}"


def fitted(title, model, data, held_out, unknown, **options):
    began = time.perf_counter()
    fit = ts.fit(model, data, unknown, sampler="map", **options)
    seconds = time.perf_counter() - began
    print(f"\n{title}: {seconds:.0f} s", fit, sep="\n")
    print(SCORES.format(-fit.log_likelihood(data), -fit.log_likelihood(held_out)))
    return fit


def main(gene="STL1", seed="0"):
    best, (data, held_out) = published(gene), counts_of(gene)
    model = model_of(gene, best)
    scores = [-float(ts.log_likelihood(model, cells)) for cells in (data, held_out)]
    print("at the authors' values:", SCORES.format(*scores))

    signs = np.random.default_rng(int(seed)).choice([-1.0, 1.0], len(best))
    far = {name: value * 10**sign for (name, value), sign in zip(best.items(), signs, strict=True)}
    plain = fitted("from ten times off", model_of(gene, far), data, held_out, list(best), seed=1)

    # Every cell transcribes faster or slower by a factor of its own, whose median is 1.
    sections = model_of(gene, plain.optimum).sections
    reactions = [line + " * size" * (": kr" in line) for line in sections["reactions"]]
    varying = ts.Model(
        **sections
        | {
            "reactions": reactions,
            "variability": [{"names": ["size"], "median": [1], "log_cov": [[0.04]]}],
            "priors": {"size": "LogNormal(0, 0.01)"},
        }
    )
    extrinsic = fitted(
        "with variability", varying, data, held_out, [*best, "size"], restarts=1, seed=1
    )
    if gene == "STL1":
        extrinsic.plot("predictive").savefig(FIGURES / "hog1_smfish.png", dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
