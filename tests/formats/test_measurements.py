from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchssa as ts

READERS = [ts.read_snapshots, ts.read_traces]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "x.csv").write_text(text.replace("|", "\n") + "\n")
        return tmp_path / "x.csv"

    return write


@pytest.mark.parametrize("read", READERS)
def test_long(read, file):
    path = file("cell,Time (h),Replicate,strain,dose,y|a,0,1.0,wt,2,-1.5|b,2,2,ko,3,NA|c,1,2,7,4,3")
    data = read(path, time_scale=60)
    assert data.times.tolist() == [0, 120, 60]
    np.testing.assert_equal(data["y"].numpy(), [-1.5, np.nan, 3])
    assert list(data.columns) == ["dose", "y"]
    assert data.labels["replicate"].tolist() == ["1", "2", "2"]
    assert data.labels["strain"].tolist() == ["wt", "ko", "7"]
    part = read(path, columns={"y": "gfp"}, where={"dose": [2, 4]})
    assert (list(part.columns), list(part.labels)) == (["gfp"], ["replicate"])
    assert part.place(1, "gfp") == f"{path}, line 4, column 'y'"
    assert part.place(1, "time").endswith("column 'Time (h)'")


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,y|0,1|1,n.d.|2,3", "line 3, column 'y': 'n.d.' could mean zero"),
        ("time,y|0,1|1,12*|2,3", r"line 3, column 'y': '12\*' is not a number"),
        ("time,y|0,<5|1,<5|2,7", "line 2, column 'y'"),
        ("time,x,y|0,1,1 200|1,2,1 300", "line 2, column 'y'"),
        ("time,y|0,1|-1,2", "line 3, column 'time': '-1' is a negative time"),
        ("time,y|0,1|,2", "line 3, column 'time': the cell is empty"),
        ("time,y,y|0,1,2", "two columns are called 'y'"),
        ("time,,y|0,1,2", "column 2 holds numbers, but has no name"),
        ("time,y|0,a|1,b", "no measurements"),
        ("0min,5min,NaNmin|1,2,NaN|3,4,NaN", "looks wide.*read_snapshots"),
        ("600,7.2,6.8|1200,7.1,6.5", "looks wide.*read_traces"),
        ("time,cell_1,cell_2|0,1,2", "looks wide.*read_traces"),
        ("time_min,T,y|0,1,2", "cannot tell which column is the time"),
    ],
)
def test_faults(read, text, message, file):
    with pytest.raises(ts.DataError, match=f"x.csv: .*{message}"):
        read(file(text))


def test_species_that_look_like_a_time_or_like_cells(file):
    assert list(ts.read_traces(file("time,T,S1,S2|0,1,2,3")).columns) == ["T", "S1", "S2"]


@pytest.mark.filterwarnings("ignore:The table.s first row")
def test_wide_snapshots(file):
    path = file("r1_0min,r1_5min,r2_5min,NaNmin|1,2,3,NaN|4,,5,NaN|NaN,,6,NaN")
    data = ts.read_snapshots(path, wide="M", time_scale=60)
    assert data.to_pandas().to_dict("list") == {
        "time": [0, 0, 300, 300, 300, 300],
        "replicate": list("111222"),
        "M": [1, 4, 2, 3, 5, 6],
    }
    assert data.where(replicate=2).place(2, "M") == f"{path}, line 4, column 'r2_5min'"
    assert len(ts.read_snapshots(path, wide="M", columns=["r1_0min"])) == 2
    doses = ts.read_snapshots(file("dose,0,10|1,5,6|2,7,"), wide="M")
    assert (doses["dose"].tolist(), doses["M"].tolist()) == ([1, 2, 1], [5, 7, 6])


@pytest.mark.parametrize("header", ["time,a,b|", "time_min,2,3|", ""])
def test_wide_traces(header, file):
    data = ts.read_traces(file(f"{header}0,1,2|1.5,,3|4,5,"), wide="gfp")
    assert data.cell_names == (("a", "b") if "a" in header else ("2", "3"))
    assert (data.cell.tolist(), data.times.tolist()) == ([0, 0, 1, 1], [0, 4, 0, 1.5])
    assert data["gfp"].tolist() == [1, 5, 2, 3]
    assert data.place(3, "gfp").endswith(f"line {2 + bool(header)}, column '{data.cell_names[1]}'")


def test_times_in_the_index_of_a_frame():
    frame = pd.DataFrame([[1, 2], [3, 4]], index=[0.5, 1.5])
    with pytest.raises(ts.DataError, match="Call the index 'time'"):
        ts.read_traces(frame, wide="y")
    assert ts.read_traces(frame.rename_axis("time"), wide="y").times.tolist() == [0.5, 1.5] * 2


def test_columns_beside_the_cells(file):
    path = file("time,c1,c2,mean|0,1,3,2|1,2,4,3")
    with pytest.warns(UserWarning, match="Not read as cells.*'mean'"):
        assert ts.read_traces(path, wide="y").cell_names == ("c1", "c2")
    assert ts.read_traces(path, wide="y", columns={"c2": "b"}).cell_names == ("b",)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (ts.read_snapshots, "time,y|0,1", "Leave out wide"),
        (ts.read_snapshots, "0min,5min,wt_9|1,2,3", "'wt_9' holds numbers"),
        (ts.read_snapshots, "0min,5min,5min|1,2,3", "the same sample"),
        (ts.read_snapshots, "3,0,7|1,2,3", "is not times in order"),
        (ts.read_snapshots, "-5min,5min|1,2", "negative time"),
        (ts.read_snapshots, "0min,5min|1,2|3,4*", "line 3, column '5min'"),
        (ts.read_traces, "cell,time,y|1,0,1", "Leave out wide"),
        (ts.read_traces, "time,a,a|0,1,2", "two columns are called 'a'"),
        (ts.read_traces, "5,1|2,3|7,4", "first column must be the times"),
        (ts.read_traces, "time,a,b|0,1,2|0,3,4", "lines 2 and 3 both hold cell 'a' at time 0"),
    ],
)
def test_faults_of_wide_tables(read, text, message, file):
    with pytest.raises(ts.DataError, match=message):
        read(file(text), wide="M")


def test_cells_and_repeats(file):
    rows = "|1,a,1,10|1,a,0,11|2,a,0,12|2,a,1,13"
    data = ts.read_traces(file("replicate,cell,time,y" + rows))
    assert (data.cell_names, data["y"].tolist()) == (("1/a", "2/a"), [11, 10, 12, 13])
    assert ts.read_traces(data.to_pandas()).cell_names == data.cell_names
    path = file("dose,cell,time,y" + rows)
    with pytest.raises(ts.DataError, match=r"lines 3 and 4 .* 'dose' tells them apart"):
        ts.read_traces(path)
    assert ts.read_traces(path, cell="dose", columns="y").cells == 2


@pytest.mark.filterwarnings("ignore:The table.s first row")
@pytest.mark.parametrize("read", READERS)
def test_saving(read, file, tmp_path):
    wide = "replicate,0,1|1,2,|2,3,4" if read is ts.read_snapshots else "time,a,b|0,1,|2,3,4"
    long = "cell,time,replicate,note,a/b|x,0,1,,0.1|y,1,2,wt,"
    for data in (read(file(wide), wide="a/b"), read(file(long))):
        data.save(tmp_path / "d.nc")
        data.save(tmp_path / "d.csv")
        loaded = ts.load(tmp_path / "d.nc")
        assert loaded.place(1, "a/b") == data.place(1, "a/b")
        for same in (loaded, read(tmp_path / "d.csv")):
            assert type(same) is type(data)
            pd.testing.assert_frame_equal(same.to_pandas(), data.to_pandas())


def test_files_of_version_1():
    snapshots, traces = (
        ts.load(Path(__file__).with_name(f"{kind}_v1.nc")) for kind in ("snapshots", "traces")
    )
    assert (len(snapshots), list(snapshots.columns)) == (4, ["y", "k"])
    assert (len(traces), traces.cell_names) == (12, ("0", "1", "2", "3"))
    assert traces.where(replicate=1).place(11, "y") == "the table, row 12, column 'y'"


def test_smfish(data):
    tidy = ts.read_snapshots(data / "hog1_smfish/smfish_counts.csv", time_scale=60)
    first = tidy.where(nacl_M=0.2, replicate=1)
    raw = data / "hog1_smfish/raw/Result_Exp1_rep1_RNA_CY5_total.csv"
    wide = ts.read_snapshots(raw, wide="CTT1", time_scale=60)
    assert (len(tidy), len(first), len(wide)) == (65_643, 14_382, 14_382)
    assert list(wide.columns) == ["CTT1"]
    assert wide.times.tolist() == sorted(first.times.tolist())
    assert abs(first["CTT1"].sum() - wide["CTT1"].sum()) == 11


@pytest.mark.parametrize("name", ["egfp_traces.csv", "raw/20160427_mean_eGFP.xlsx"])
def test_egfp(data, name):
    traces = ts.read_traces(data / "egfp_transfection" / name, wide="gfp")
    assert (traces.cells, len(traces)) == (1079, 1079 * 180)
    assert traces.where(time=600)["gfp"].mean() == pytest.approx(8.4845, abs=1e-4)
    assert traces.where(time=52_800)["gfp"].mean() == pytest.approx(2488.82, abs=0.01)


def test_venus_and_lotka_volterra(data):
    venus = ts.read_traces(data / "gal1_venus_dpp/venus_traces.csv")
    assert (venus.cells, len(venus)) == (10, 200)
    assert venus["venus"].mean() == pytest.approx(2663.32, abs=0.01)
    assert len(ts.read_traces(data / "gal1_venus_dpp/gev_input.csv", time="start_s")) == 250
    series = ts.read_traces(data / "lotka_volterra_smfsb/LVnoise10.csv")
    assert (series.cells, len(series), list(series.columns)) == (1, 16, ["prey", "predator"])


@pytest.mark.parametrize(
    ("header", "doubtful"), [("2,9,21", True), ("0,60,120", False), ("2min,9min,21min", False)]
)
def test_bare_times_that_could_be_a_row_of_measurements(file, recwarn, header, doubtful):
    counts = np.random.default_rng(0).poisson([3, 10, 20], (200, 3))
    rows = [",".join(map(str, row)) for row in counts]
    data = ts.read_snapshots(file("|".join([header, *rows])), wide="M")
    assert len(data) == 600
    assert ["could as well be measurements" in str(w.message) for w in recwarn] == [True] * doubtful


@pytest.mark.parametrize(
    ("read", "text", "wide"),
    [
        (ts.read_traces, "cell,time,y|a,1,5|b,2,7|Total,3,12", None),
        (ts.read_traces, "time,cell,y|1,a,5|1,mean,5|2,b,7|2,mean,7", None),
        (ts.read_snapshots, "strain,time,y|wt,1,5|wt,2,7|Sum,,12|Average,1.5,6", None),
        (ts.read_snapshots, "cell,1min,2min|a,5,|b,,7|Mean,5,7", "y"),
        (ts.read_traces, "time,cell_1|1,5|2,7|Total,12", "y"),
    ],
)
def test_rows_that_sum_up_the_others_are_no_cells(read, text, wide, file):
    with pytest.warns(UserWarning, match="sum up the others"):
        data = read(file(text), wide=wide)
    assert (data.times.tolist(), data["y"].tolist()) == ([1, 2], [5, 7])
