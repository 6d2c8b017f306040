import pandas as pd
import pytest
import torch

import torchssa as ts

TABLE = pd.DataFrame(
    {
        "cell": list("aabbcc"),
        "time": [0, 0.1] * 3,
        "replicate": [1, 1, 1, 1, 2, 2],
        "dose": [0.2, 0.2, 0.4, 0.4, 0.4, 0.4],
        "y": range(6),
    }
)


@pytest.mark.parametrize("read", [ts.read_snapshots, ts.read_traces])
def test_where_and_without(read):
    data = read(TABLE, time_scale=3)
    assert data.where(time=0.3, dose=[0.2, 0.4])["y"].tolist() == [1, 3, 5]
    assert data.where(replicate=1, dose=0.4)["y"].tolist() == [2, 3]
    rest = data.without(replicate="1", dose=0.4)
    assert rest["y"].tolist() == [0, 1, 4, 5]
    assert rest.place(2, "y") == "the table, row 5, column 'y'"
    assert type(rest) is type(data)
    with pytest.raises(ts.DataError, match="Did you mean 'dose'"):
        data.where(dos=1)
    with pytest.raises(ts.DataError, match=r"no row has replicate = 3\. The column holds 1, 2"):
        data.without(replicate=[1, 3])
    with pytest.raises(ts.DataError, match=r"no row has replicate = 2 and dose = 0\.2"):
        data.where(replicate=2, dose=0.2)
    with pytest.raises(ts.DataError, match="no row is left"):
        data.without(replicate=[1, 2])


def test_traces_stay_sorted_and_drop_empty_cells():
    traces = ts.read_traces(TABLE)
    part = traces.take(torch.tensor([5, 0, 4]))
    assert (part.cell_names, part.cell.tolist()) == (("a", "c"), [0, 1, 1])
    assert part["y"].tolist() == [0, 4, 5]
    assert traces.where(cell="b").cells == 1
    assert len(traces.take(traces["y"] > 1)) == len(traces.take(slice(4))) == 4
    assert repr(traces) == "<Traces of 3 cells at 2 times, 6 rows: dose, y, replicate>"
