"""The coverage of a regulator fit's intervals, on sets of many genes drawn from the default model.

python experiments/many_genes.py [genes] [sets]
"""

import sys
import warnings

import pandas as pd
from regulator_sets import coverage, drawn_set

import torchssa as ts


def main(genes=100, sets=12):
    rows = []
    for number in range(sets):
        truth = drawn_set(number, genes)
        fit = ts.gp.fit(truth.data)
        rows.append(coverage(fit, truth) | {"least ESS": fit.ess, "converged": fit.converged})
    print(pd.DataFrame(rows).astype(float).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*map(int, sys.argv[1:]))
