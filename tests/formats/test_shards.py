import pytest

import torchssa as ts
from tests.large import assert_same, varied


@pytest.fixture(autouse=True)
def in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("verb", [ts.simulate, ts.summarise])
def test_joined_shards_are_the_whole_run(verb):
    arguments = varied(5_000, initial="stationary")
    verb(**arguments, shard=(1, 3)).save("1.nc")
    for index in (2, 3):
        verb(**arguments, shard=(index, 3), out=f"{index}.nc")
    joined = ts.join(["3.nc", "1.nc", "2.nc"], "whole.nc")
    assert joined.run.shard is None
    for found in (joined, ts.load("whole.nc")):
        assert_same(found, verb(**arguments))


def test_a_shard_keeps_its_cells_numbers():
    shard = ts.simulate(**varied(10), shard=(2, 3), out="2.nc")
    assert shard.to_pandas()["cell"].unique().tolist() == [3, 4, 5]
    with pytest.raises(ts.DataError, match="one shard"):
        _ = shard.arguments
    with pytest.raises(ts.DataError, match="name of its own"):
        ts.simulate(**varied(10), shard=(3, 3), out="2.nc")


def test_join_refuses_what_is_not_exactly_one_run():
    for index in (1, 2):
        ts.simulate(**varied(10), shard=(index, 2)).save(f"{index}.nc")
    ts.simulate(**varied(10, seed=4), shard=(2, 2)).save("seed.nc")
    ts.simulate(**varied(10), shard=(2, 3)).save("third.nc")
    ts.summarise(**varied(10), shard=(2, 2)).save("summary.nc")
    ts.simulate(**varied(10)).save("plain.nc")
    for names, message in (
        ("", "no shards"),
        ("1", "missing: 2"),
        ("1 2 1", "1/2 is given twice"),
        ("1 seed", "different runs"),
        ("1 third", "different runs"),
        ("1 summary", "different runs"),
        ("1 plain", "not a shard"),
        ("1 absent", "no such file"),
    ):
        with pytest.raises(ts.DataError, match=message):
            ts.join([f"{name}.nc" for name in names.split()], "whole.nc")
    for out, message in ((None, "Give out="), ("1.nc", "one of the shards")):
        with pytest.raises(ts.DataError, match=message):
            ts.join(["1.nc", "2.nc"], out)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shard": (0, 2)}, "from 1 to 2"),
        ({"shard": (1, 11)}, "number of shards .* from 1 to 10"),
        ({"shard": "1/2"}, "a pair"),
        ({"shard": (1, 2), "seed": None}, "need a seed"),
    ],
)
def test_bad_shards(changes, message):
    with pytest.raises(ts.SimulationError, match=message):
        ts.simulate(**varied(10, **changes))
