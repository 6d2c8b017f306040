"""Do 90% intervals from snapshots cover the truth, and what does ignoring variability cost?

python experiments/snapshot_calibration.py [cohorts]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import torchssa as ts

PLAIN = ts.load_model("telegraph")
VARYING = PLAIN.replace(variability=[{"names": ["k_tx"], "log_cov": [[0.16]]}])
TRUTH = {"k_on": 0.5, "k_off": 1, "k_tx": 40, "mu[k_tx]": np.log(40), "Sigma[k_tx,k_tx]": 0.16}


def main(cohorts=100):
    warnings.simplefilter("ignore")
    tables = {"with variability": [], "without": []}
    for seed in range(cohorts):
        cohort = ts.simulate(VARYING, [0.5, 1, 2, 4, 8], 3_000, seed=seed, record="M")
        data = ts.read_snapshots(cohort.observe(snapshots=True))
        for found, model in zip(tables.values(), (VARYING, PLAIN), strict=True):
            options = {"draws": 100, "warmup": 20, "restarts": 1, "seed": seed}
            summary = ts.fit(model, data, ["k_on", "k_off", "k_tx"], **options).summary()
            truth = pd.Series(TRUTH)[summary.index]
            covered = (summary["q05"] <= truth) & (truth <= summary["q95"])
            found.append(summary[["mean", "ess"]].assign(truth=truth, covered=covered))
    for title, found in tables.items():
        print(title, pd.concat(found).groupby("name", sort=False).mean().round(3), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
