import numpy as np
import pytest

import torchssa as ts
from torchssa.data.summaries import band, histogram


def test_tables_line_up_with_the_tensors():
    cohort = ts.simulate(ts.load_model("hog1"), [0, 50, 300], 4, seed=1, record=["STL1", "RSC"])
    table, dataset = cohort.to_pandas(), cohort.to_xarray()
    assert list(table) == ["cell", "time", "STL1", "RSC", "extrinsic:RSC", "extrinsic:PTP2"]
    row = table.query("cell == 2 and time == 300").iloc[0]
    assert row["RSC"] == cohort["RSC"][2, 2] == dataset["RSC"].sel(cell=2, time=300).item()
    assert row["extrinsic:PTP2"] == cohort.extrinsic["PTP2"][2]
    assert dataset["events"].values.tolist() == cohort.events.tolist()
    with pytest.raises(ts.Error, match="Did you mean 'STL1'"):
        cohort["stl1"]
    with pytest.raises(KeyError, match="not recorded"):
        cohort["GENE"]


def test_summaries():
    counts = np.arange(1001)
    assert band(counts[:, None]).tolist() == [[50], [500], [950]]
    shares, edges = histogram(counts)
    assert shares.sum() == pytest.approx(1) and np.ptp(shares[:-1]) == 0
    heights, edges = histogram(counts, logarithmic=True)
    assert heights @ np.diff(np.log10(1 + edges)) == pytest.approx(1)
