import pandas as pd
import pytest

import torchssa as ts


@pytest.mark.parametrize("name", ["paths.nc", "paths.csv"])
def test_paths_save_and_load(tmp_path, name):
    paths = ts.simulate_paths(
        ts.load_model("hog1"), 900, parameters={"c3": [0.1, 0.2, 0.4]}, seed=1
    )
    paths.save(tmp_path / name)
    loaded = (
        ts.load(tmp_path / name) if name.endswith("nc") else ts.read_paths(tmp_path / name, 900)
    )
    pd.testing.assert_frame_equal(loaded.to_pandas(), paths.to_pandas(), check_exact=True)
    assert loaded.t_end == 900


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text)
    return ts.read_paths(tmp_path / "t.csv", 100, **options).to_pandas().to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("cell,time,X\na,0,1\na,1.5,2\nb,0,4\n", {}),
        ("Run 3\n\nTime;Cell;X\n0;a;1\n0;b;4\n;;\n1,5;a;2\n9;b;4\n", {}),
        ("cell\ttime\tX\na\t1.5\t2\na\t0\t1\nb\t0\t4\n", {}),
        (
            "id,min,gfp,strain\na,0,1,wt\na,0.025,2,wt\nb,0,4,wt\nb,0,7,ko\n",
            {
                "cell": "id",
                "time": "min",
                "time_scale": 60,
                "columns": {"gfp": "X"},
                "where": {"strain": "wt"},
            },
        ),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, options):
    assert read(tmp_path, text, **options) == [["a", 0, 1], ["a", 1.5, 2], ["b", 0, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cell,time,X\na,0,1\nb,2,1\n", "line 3: cell b at t = 2 is its first row"),
        ("cell,time,X\na,0,1\na,101,2\n", "line 3: .* after t_end = 100"),
        ("id,time,X\n1,0,1\n2,0,5\n", "line 3: .* second row at time 0"),
        ("cell,time,X\na,0,1\n,1,2\n", "line 3, column 'cell': the cell is empty"),
        ("cell,time,X\na,0,1\na,1,n/a\n", "line 3, column 'X'"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(ts.DataError, match=message):
        read(tmp_path, text)


def test_a_label_never_becomes_a_formula(tmp_path):
    ts.read_paths(pd.DataFrame({"cell": ["=1+1"], "time": [0], "X": [1]}), 1).save(
        tmp_path / "p.csv"
    )
    assert (tmp_path / "p.csv").read_text().splitlines()[1].startswith("'=1+1")
