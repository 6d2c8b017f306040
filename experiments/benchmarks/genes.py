"""A latent-force fit's time and memory, for one number of genes in a process of its own.

python experiments/benchmarks/genes.py GENES [ESS]
"""

import resource
import sys
import time
import warnings
from pathlib import Path

import torchssa as ts

sys.path.append(str(Path(__file__).parents[1]))
from regulator_sets import drawn_set, study_set


def main(genes, ess=0):
    warnings.simplefilter("ignore")
    data = drawn_set(3, genes, spread=0.7).data
    ts.gp.fit(study_set(0), ess=0)
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    fit = ts.gp.fit(data, ess=ess)
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3
    print(f"{time.perf_counter() - began:.1f} s, {memory:.0f} MB more, least ESS {fit.ess:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
