"""The four-state gene model of Munsky et al. 2018, and their smFISH counts."""

import os
from pathlib import Path

import pandas as pd

import torchssa as ts

FOLDER = Path(os.environ.get("TORCHSSA_DATA", "../shared/data")) / "hog1_smfish"
#: The authors fitted these replicates at each salt concentration.
FITTED = {0.2: [1, 2], 0.4: [1, 3]}


def published(gene, folder=FOLDER):
    return pd.read_csv(folder / "published_mle.csv", index_col="parameter")[gene].to_dict()


def model_of(gene, parameters):
    pulse = "(1 - exp(-6.094509227679889e-3 * since)) * exp(-fading * since)"
    return ts.Model(
        name=gene,
        reactions=[
            "S1 <-> S2 : k12, max(0, k21a - k21b * hog1)",
            "S2 <-> S3 : k23, k32",
            "S3 <-> S4 : k34, k43",
            *(f"S{state} -> S{state} + {gene} : kr{state}" for state in (1, 2, 3, 4)),
            f"{gene} -> : gamma",
        ],
        species={"S1": 1},
        parameters=parameters
        | {"nacl_M": 0.2, "fading": "1.679176848801883e-3 / (nacl_M + 4.096887973322170e-2)"},
        inputs={
            "since": {"formula": "max(0, t - t_offset)"},
            "pulse": {"formula": pulse},
            "hog1": {
                "formula": "(pulse / (1 + 46.51137270724188 * pulse)) ** 5.890086837674720"
                " / 1.0727183838607e-10"
            },
        },
    )


def counts_of(gene, folder=FOLDER):
    """The cells that the authors fitted, and the replicate that they left out."""
    table = pd.read_csv(folder / "smfish_counts.csv").query("time_min > 0")
    fitted = sum(
        (table["nacl_M"] == salt) & table["replicate"].isin(kept) for salt, kept in FITTED.items()
    ).astype(bool)
    options = {"time": "time_min", "time_scale": 60, "columns": [gene, "nacl_M"]}
    return [ts.read_snapshots(table[rows], **options) for rows in (fitted, ~fitted)]
