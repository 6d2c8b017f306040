"""The table layer: text, workbooks and DataFrames in, safe text out."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import torchssa as ts
from torchssa.formats import delimited, files
from torchssa.formats.samples import parse_sample
from torchssa.formats.sources import read_table
from torchssa.formats.writing import write_table


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(tmp_path / "t.csv", ["gene", "time"], **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


def columns(table):
    return {name: table.texts(j).tolist() for j, name in enumerate(table.header)}


def test_missing_values_are_numbers_only_when_allowed_and_never_touch_labels(read):
    table = read("gene,time,x\nNA,0,\nnan,1,NA\n1e5,2,#N/A\n007,3,2.5\nNone,4,nan\n")
    assert table.labels(0).tolist() == ["NA", "nan", "1e5", "007", "None"]
    np.testing.assert_equal(table.numbers(2, missing=True), [np.nan] * 3 + [2.5, np.nan])
    assert table.where({"gene": "007"}).lines.tolist() == [5]
    with pytest.raises(ts.DataError, match="line 3, column 'x': 'NA' is not a number"):
        table.numbers(2)


@pytest.mark.parametrize("text", ["inf", "1e999", "1_000", "0x10", "1.2.3", "=1+1", "#DIV/0!"])
def test_what_is_no_finite_number_is_refused(read, text):
    with pytest.raises(ts.DataError, match="line 3, column 'x'"):
        read(f"time,x\n0,1\n1,{text}\n").numbers(1, missing=True)


@pytest.mark.parametrize(
    "text",
    [
        'time x\n"1" 0 5\n"2" 1 6\n',
        "s\tx\nfirst\t0\t5\nsecond\t1\t6\n",
        ",time,,x,\n,0,,5,\n\n,time,,x,\n,1,,6,\n",
    ],
)
def test_row_names_and_empty_columns_leave_the_others_in_place(read, text):
    table = read(text)
    assert [table.numbers(j).tolist() for j in table.others([])] == [[0, 1], [5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,a,b\np,1,2,3\nq,4,5,6\n", "line 2 has 4 cells"),
        ("time,x\n0,1,5\n2,3,5\n", "line 2 has 3 cells"),
        ("time,x\n" + "0,1\n" * 300 + "1,2,3,4\n", "line 302 has 4 cells"),
        ('time,x\n0,1\n1,"2\n2,3\n', "line 3 opens a quotation"),
        ('time,x,note\n0,1,"two\nlines"\n1,oops,\n', "line 4, column 'x'"),
        ("time,x\n0,1\0\n", "not UTF-8"),
    ],
)
def test_errors_name_the_line(read, text, message):
    with pytest.raises(ts.DataError, match=message):
        read(text).numbers(1)


def test_ragged_columns_under_times(read):
    table = read("Counts, day 2\n0,2.5,4\n0,2.5,4\n7,8\n9\n", headers="times")
    assert columns(table) == {"0": ["0", "7", "9"], "2.5": ["2.5", "8", ""], "4": ["4", "", ""]}


def test_a_header_can_be_optional(read):
    assert columns(read("0,5\n1,6\n", headers="optional")) == {"1": ["0", "1"], "2": ["5", "6"]}
    assert read("s,a\n0,5\n1,6\n", headers="optional").header == ["s", "a"]
    assert read("time,1,2\n0,5,6\n", headers="optional").header == ["time", "1", "2"]


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("4", (4, None, None)),
        ("t0.5", (0.5, None, None)),
        ("X2", (2, None, None)),
        ("0,5 h", (0.5, "h", None)),
        ("-10min", (-10, "min", None)),
        ("Day 3", (3, "d", None)),
        ("r1_t4", (4, None, "1")),
        ("r1t4", (4, None, "1")),
        ("rep02-4h", (4, "h", "2")),
        ("r1_-4h", (-4, "h", "1")),
        ("4h_rep2", (4, "h", "2")),
        ("T4.R1", (4, None, "1")),
        ("4 h (rep b)", (4, "h", "B")),
        *((name, None) for name in ["t0_5", "t-1", "r14h", "4h30", "4h.1", "wt_4h", "1,440min"]),
    ],
)
def test_times_in_headers(name, meaning):
    assert parse_sample(name) == meaning


def test_compressed_text_and_its_limit(tmp_path, monkeypatch):
    path, packed = tmp_path / "t.csv.gz", gzip.compress(b"time,x\n" + b"0,1\n" * 1000)
    path.write_bytes(packed)
    assert len(read_table(path)) == 1000
    path.write_bytes(packed[:-12])
    with pytest.raises(ts.DataError, match="damaged"):
        read_table(path)
    path.write_bytes(packed)
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(ts.DataError, match="limit"):
        read_table(path)


def test_a_few_wide_rows_cannot_blow_up_a_long_table(read):
    with pytest.raises(ts.DataError, match="limit of 50,000,000 cells"):
        read("time,x" + "," * 5000 + "y\n" + "0,1\n" * 20_000)
    with pytest.raises(ts.DataError, match="a line is longer"):
        read("," * (delimited.MAX_LINE + 1))


def test_sheets(workbook):
    rows = [["Title"], [], [None, "gene", 0, 2.5], [None, "007", 0.1 + 0.2, None]]
    table = read_table(workbook(a=rows), ["gene"], headers="times")
    assert (table.header, table.labels(0)[0], table.place(0)) == (
        ["gene", "0", "2.5"],
        "007",
        "row 4",
    )
    path = workbook(a=rows, b=[["time", "x"], [0, 1]])
    with pytest.raises(ts.DataError, match="'a', 'b' all hold something"):
        read_table(path)
    assert read_table(path, sheet="B").header == read_table(path, sheet=2).header == ["time", "x"]
    with pytest.raises(ts.DataError, match="unknown sheet"):
        read_table(path, sheet="absent")


def test_workbooks_that_cannot_be_read(workbook, monkeypatch):
    path = workbook(a=[["time", "x"], [0, 1], [1, "=1+1"]])
    with pytest.raises(ts.DataError, match="row 3, column 2: the formula has no saved result"):
        read_table(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 100_000)
    with pytest.raises(ts.DataError, match="damaged"):
        read_table(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    with pytest.raises(ts.DataError, match="limit"):
        read_table(path)


def test_frames_of_any_types():
    frame = pd.DataFrame(
        {
            "label": [1.0, 2.0],
            "dose": np.array([0.1, 0.2], np.float32),
            "count": pd.array([3, None], "Int64"),
            "kind": pd.Categorical(["a", "b"]),
            "notes": [["x"], []],
        }
    )
    table = read_table(frame).where({"dose": 0.1, "kind": "A"})
    assert (table.labels(0).tolist(), table.numbers(2).tolist()) == (["1"], [3])
    with pytest.raises(ts.DataError, match="row 2, column 'count': the cell is empty"):
        read_table(frame).numbers(2)


def test_published_snapshots_and_traces_load(data):
    counts = data / "hog1_smfish/raw/Result_Exp1_rep1_RNA_CY5_total.csv"
    table = read_table(counts, headers="times")
    found = np.stack([table.numbers(j, missing=True) for j in table.others([])], axis=1)
    np.testing.assert_equal(found, pd.read_csv(counts).to_numpy())
    table = read_table(data / "egfp_transfection/raw/20160427_mean_eGFP.xlsx", headers="optional")
    found = np.stack([table.numbers(j) for j in table.others([])], axis=1)
    np.testing.assert_allclose(found, pd.read_csv(data / "egfp_transfection/egfp_traces.csv"))


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.TSV", "\t")])
def test_written_text_is_never_a_formula(tmp_path, name, separator):
    genes = pd.Index(["=1+1", "+a", " -b", "@c", "d\r=e"], name="gene")
    frame = pd.DataFrame({"=x": -1.5, "kind": pd.Categorical(["-"] * 5)}, genes)
    write_table(frame, tmp_path / name)
    assert pd.read_csv(tmp_path / name, sep=separator).to_dict("list") == {
        "gene": ["'=1+1", "'+a", "' -b", "'@c", "d\n=e"],
        "'=x": [-1.5] * 5,
        "kind": ["'-"] * 5,
    }
    assert frame["kind"].iloc[0] == "-"
    with pytest.raises(ts.DataError, match="must end in"):
        write_table(frame, tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "odd",
    ["", "NA", "NAN", "inf", "True", "007", "1.250", '"1,5"', "1e", " 4 ", "nd", "9" * 20, "x"],
)
def test_numbers_that_pandas_converts_read_as_their_text_would(read, monkeypatch, odd):
    def outcomes():
        table = read(f"time,x,y\n0,1,0.30000000000000004\n1,2,1e-7\n2,3,2.5\n3,{odd},{odd}\n")
        yield columns(table)
        for column, missing in ((1, False), (1, True), (2, False), (2, True)):
            try:
                yield table.numbers(column, missing)
            except ts.DataError as error:
                yield str(error)

    quickly = list(outcomes())
    assert read("time,x\n0,1\n").written
    monkeypatch.setattr(delimited, "_regular", lambda *_: None)
    np.testing.assert_equal(quickly, list(outcomes()))
