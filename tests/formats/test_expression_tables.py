import io

import numpy as np
import pandas as pd
import pytest

import torchssa as ts
from torchssa.formats.expression import read_expression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(text, sd=None, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        (tmp_path / "sd.csv").write_text(sd or "")
        return read_expression(tmp_path / "t.csv", sd=sd and tmp_path / "sd.csv", **options)

    return read


def assert_usual(found, genes=("NA", "007")):
    assert (found.genes, found.replicates, found.times.tolist()) == (genes, ("1", "1"), [0, 2.5])
    np.testing.assert_equal(found.values.numpy(), [[0, -1.5], [np.nan, 4]])


@pytest.mark.parametrize(
    "text",
    [
        "gene,time,value\nNA,2.5,-1.5\n007,2.5,4\nNA,0,0\n",
        "Probe;Rep;Time (h);Expression\nNA;1,0;0;0\nNA;1,0;2,5;-1,5\n007;1;0;n/a\n007;1;2,5;4\n",
        "probe,gene,time,mRNA\na,NA,0h,0\na,NA,2.5h,-1.5\nb,007,2.5h,4\n",
        '"gene" "time" "value"\n"1" "NA" 0 0\n"2" "NA" 2.5 -1.5\n"3" "007" 2.5 4\n',
        "gene,0,2.5\nNA,0,-1.5\n007,,4\n",
        "\ufeffExperiment,3\n\n,2.5,0\nNA,-1.5,0\n,,\n007,4,\n",
        '"0"\t"2.5"\n"NA"\t0\t-1.5\n"007"\tNA\t4\n',
        "X0 X2.5\nNA 0 -1.5\n007 NA 4\n",
        ",Gene Symbol,about,T0.R1,T2.5.R1\n0,NA,a kinase,0,-1.5\n1,007,,#N/A,4\n",
        "ID;0;2,5 h\nNA;0;-1,5\n007;;4\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert_usual(read(text))


@pytest.mark.parametrize("genes", [("NA", "007"), (7157, 1026)])
@pytest.mark.parametrize("name", [None, "gene"])
def test_a_frames_index_names_the_genes(genes, name):
    frame = pd.DataFrame({0: [0, np.nan], 2.5: [-1.5, 4]}, pd.Index(genes, name=name))
    assert_usual(read_expression(frame), tuple(map(str, genes)))


def test_genes_named_like_columns_and_rows_without_readings_stay_genes(read):
    assert read(",0,2\nempty,NA,NA\nT,1,2\nID,3,4\n").genes == ("empty", "T", "ID")
    assert read("clone,0h,2h\nT,1,2\nID,3,4\n").genes == ("T", "ID")


def test_samples_are_sorted_by_replicate_and_time(read):
    wide = read("gene,r10_t0,r2_t4,r2_t1\na,1,2,3\n", time_scale=60)
    long = read("gene,replicate,time,value\na,10,0,1\na,2,240,2\na,2,60,3\n")
    rows = read("gene,replicate,0,60,240\na,10,1,,\na,2,,3,2\n")
    for found in (wide, long):
        assert (found.replicates, found.times.tolist()) == (("2", "2", "10"), [60, 240, 0])
        assert found.values.tolist() == [[3, 2, 1]]
    assert rows.values.nan_to_num().tolist() == [[0, 3, 2, 1, 0, 0]]


def test_mixed_units_are_converted_aloud(read):
    with pytest.warns(UserWarning, match="all read in h"):
        found = read("gene,0,30min,2h,1d\na,1,2,3,4\n", sd="gene,0,30m,120m,1440m\na,1,2,3,4\n")
    assert (found.times.tolist(), found.variances.tolist()) == ([0, 0.5, 2, 24], [[1, 4, 9, 16]])


def test_variances(read):
    for name, first in [("variance", 3), ("SD", 9)]:
        found = read(f"gene,time,value,{name}\na,0,1,3\na,1,2,\n")
        np.testing.assert_equal(found.variances.numpy(), [[first, np.nan]])
    assert read("gene,time,value\na,0,1\n").variances is None


@pytest.mark.parametrize(
    "sd",
    ["probe,4h,0h\nextra,9,9\nb,4,\na,2,1\n", "gene,time,sd\nb,4,4\na,4,2\na,0,1\n"],
)
def test_deviations_are_matched_by_gene_and_sample(read, sd):
    found = read("gene,t0,t4\na,5,6\nb,7,8\n", sd=sd)
    np.testing.assert_equal(found.variances.numpy(), [[1, 4], [np.nan, 16]])


@pytest.mark.parametrize(
    ("sd", "message"),
    [
        ("gene,t0,t4\nb,1,1\n", "'a' is absent"),
        ("gene,t0,t5\na,1,1\n", "replicate 1 at time 4 is absent"),
        ("gene,t0,t4\na,1,-1\n", "line 2, column 't4': '-1' is negative"),
        ("gene,time,variance\na,0,1\na,4,1\n", "holds variances"),
    ],
)
def test_deviations_that_do_not_match(read, sd, message):
    with pytest.raises(ts.DataError, match=f"sd.csv: .*{message}"):
        read("gene,t0,t4\na,5,6\n", sd=sd)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,time,value,variance\na,0,1,-1\n", "line 2, column 'variance': '-1' is negative"),
        ("gene,time,value\na,0,1\na,1,inf\n", "line 3, column 'value'"),
        ("gene,time,value\na,0,1\n,1,2\n", "line 3, column 'gene': the cell is empty"),
        ("gene,time,value\na,0,1\na,,2\n", "line 3, column 'time': the cell is empty"),
        ("gene,time,value\na,0,NA\na,1,NA\n", "no readings"),
        ("gene,time,x,y\na,0,1,2\n", "which column is the value"),
        ("gene,time,value,sd,var\na,0,1,2,4\n", "'sd', 'var' mean the same"),
        ("replicate,time,value\nA,0,1\n", "which column is the gene"),
        ("gene,time,value\na,0,1\na,0,2\n", "lines 2 and 3 both hold the gene 'a'"),
        ("gene,strain,time,value\na,wt,0,1\na,ko,0,2\n", "where={'strain': 'wt'}"),
        ("gene,probe,0h,2h\na,p,1,2\na,q,3,4\n", "gene='probe'"),
        ("gene,0h,2h,4hh\na,1,2,3\n", "'4hh' looks like a sample"),
        ("gene,0h,,4h\na,1,2,3\n", "column 3 looks like a sample"),
        ("gene,0h,2,4h\na,1,2,3\n", "'2' has no unit"),
        ("gene,0,2,2\na,1,2,3\n", "are the same sample"),
        ("gene,r1_t0,t2\na,1,2\n", "gives a replicate"),
        ("a,1.5,2.5\nb,3,4\n", "which column is the gene"),
    ],
)
def test_unclear_tables_are_refused(read, text, message):
    with pytest.raises(ts.DataError, match=f"t.csv: .*{message}"):
        read(text)


def test_repeats_that_pandas_renamed_are_not_times():
    with pytest.raises(ts.DataError, match="repeat of '0'"):
        read_expression(pd.read_csv(io.StringIO("gene,0,2,0,2\na,1,2,3,4\n")))


def test_nothing_is_left_out_in_silence(read):
    with pytest.warns(UserWarning, match="'control'"):
        read("gene,control,2h,4h\na,1,2,3\nb,1,5,6\n")
    with pytest.warns(UserWarning, match="is no gene"):
        assert read("gene,2h,4h\na,1,2\nTotal,1,2\nMeasured in May\n").genes == ("a",)


def test_a_sparse_table_past_the_limit_is_refused():
    with pytest.raises(ts.DataError, match="8,000 genes by 8,000 samples"):
        read_expression(pd.DataFrame({"gene": range(8000), "time": range(8000), "value": 1}))


def test_published_tables(data):
    with pytest.raises(ts.DataError, match="'dose_gy' tells them apart"):
        read_expression(data / "p53/p53_mas5_5genes.csv")
    five = read_expression(data / "p53/p53_mas5_5genes.csv", gene="probe", where={"dose_gy": 5})
    array = read_expression(
        data / "p53/p53_mas5_array_values.csv.gz", sd=data / "p53/p53_mas5_array_sds.csv.gz"
    )
    assert (array.values.shape, array.replicates) == ((22_283, 21), five.replicates)
    np.testing.assert_allclose(array.select(five.genes).values, five.values, rtol=1e-5)
    np.testing.assert_allclose(array.select(five.genes).variances, five.variances, rtol=1e-5)
    for name, shape in [
        ("p53/p53_puma_5genes.csv", (5, 21)),
        ("drosophila/twi.csv", (4, 36)),
        ("drosophila/mef2.csv", (7, 36)),
    ]:
        assert read_expression(data / name).variances.shape == shape
