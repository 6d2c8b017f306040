"""TOML models, and the tables that their inputs name."""

import pytest

import torchssa as ts


@pytest.fixture
def points(tmp_path):
    def read(table, keys="", interpolate="linear"):
        (tmp_path / "signal.csv").write_bytes(table.encode())
        (tmp_path / "model.toml").write_text(
            f'reactions = ["-> X : u"]\n[inputs.u]\nfile = "signal.csv"\n'
            f'interpolate = "{interpolate}"\n{keys}'
        )
        entry = ts.load_model(tmp_path / "model.toml").sections["inputs"]["u"]
        return list(zip(entry["times"], entry["values"], strict=True))

    return read


@pytest.mark.parametrize(
    "table",
    [
        "time,value\n0,0.5\n10,1.25\n",
        "\ufeffTIME;Value\r\n0;0,5\r\n10;1,25\r\n",
        "signal\tTime (s)\n0.5\t0\n1.25\t10",
        "Salt step, day 2\n\ntime, u, sd\n0, 0.5, 9\n,,\n\n10, 1.25, 9\n",
        'Salt step;;\n"t";"value";\n10;1.25;\n0;5e-1;\n',
        "# exported\ntime   value\n0      0.5\n10     1.25\n",
        "# time,value\n0,0.5\n# a pause\n10,1.25\n",
        ",time,value\n0,0,0.5\n1,10,1.25\n",
    ],
)
def test_tables_as_people_save_them(points, table):
    assert points(table) == [(0, 0.5), (10, 1.25)]


def test_columns_and_rows_can_be_picked(points):
    table = "dose,strain,minutes,mean\n1,wt,0,5\n2,wt,0,6\n2,WT,1,7\n2,ko,1,8\n"
    keys = 'time = "minutes"\ntime_scale = 60\nwhere = { dose = 2, strain = "wt" }'
    assert points(table, keys) == [(0, 6), (60, 7)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("0,1\n1,2\n", "no row of two or more column names"),
        ("time,a,b\n0,1,2\n", "cannot tell which column is the value"),
        ("x,y\n0,1\n", "cannot tell which column is the time"),
        ("time,value\n0,1\n1,\n", "line 3, column 'value': the cell is empty"),
        ("time,value\n0,1\n1,n/a\n", "line 3, column 'value': 'n/a' is not a number"),
        ("time,value\n0,1\n#N/A,2\n", "line 3, column 'time': '#N/A' is not a number"),
        ("time,value\n0,1\n1,2,5\n", "line 3 has 3 cells"),
        ("time,value\n0,1\n0,2\n", "lines 2 and 3 have the same time"),
        ("time;value\n0;1,250\n1;900\n", "could be 1.250 or 1250"),
        ("time;value\n0;1.250\n1;0,5\n", "could be 1.250 or 1250"),
    ],
)
def test_an_unclear_table_is_refused(points, table, message):
    with pytest.raises(ts.DataError, match=f"signal.csv: .*{message}"):
        points(table)


def test_replicates_are_smoothed_together_but_conditions_are_not(points):
    rows = "".join(f"{group},{t},{t * group}\n" for group in (1, 2) for t in range(4))
    assert len(points(f"replicate,time,value\n{rows}", interpolate="rbf")) == 8
    with pytest.raises(ts.DataError, match="'dose' tells the series apart"):
        points(f"dose,time,value\n{rows}", interpolate="rbf")


def test_files_that_are_no_model(tmp_path):
    for content, message in [
        (b"reactions = [", "neither SBML nor valid TOML"),
        (b"\xff\xfe\x00", "not UTF-8"),
        (b'[species]\nA = 1\nreactions = ["A -> : 1"]', "Move it above"),
    ]:
        (tmp_path / "m.toml").write_bytes(content)
        with pytest.raises(ts.ModelError, match=f"m.toml: .*{message}"):
            ts.load_model(tmp_path / "m.toml")
    with pytest.raises(ts.ModelError, match="No such file"):
        ts.load_model(tmp_path / "absent.xml")
    with pytest.raises(ts.ModelError, match="Did you mean 'telegraph'"):
        ts.load_model("telegraf")
    with pytest.raises(ts.ModelError, match="SBML files only"):
        ts.load_model("telegraph", system_size=10)


def test_the_switch_is_bistable():
    cohort = ts.simulate(ts.load_model("toggle_switch"), [20], 4_000, seed=1)
    lead = cohort["U"] - cohort["V"]
    assert min((lead > 25).double().mean(), (lead < -25).double().mean()) > 0.45
