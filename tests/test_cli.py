import subprocess
import sys

import pytest

import torchssa as ts
from torchssa import cli


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run a command line in a scratch folder, and return how it exited and what it printed."""

    def invoke(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["torchssa", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return invoke


def test_simulate_matches_python(run, tmp_path):
    code, text = run(
        "simulate telegraph --t-end 3 --points 4 --cells 50 --seed 5 --record M,On "
        "--parameters k_tx=9,k_on=2 --initial M=4 --out c.nc --plot c.png"
    )
    given = {"parameters": {"k_tx": 9, "k_on": 2}, "initial": {"M": 4}}
    expected = ts.simulate(ts.load_model("telegraph"), [0, 1, 2, 3], 50, seed=5, **given)
    saved = ts.load(tmp_path / "c.nc")
    assert code == 0 and f"{int(expected.events.sum()):,} events" in text
    assert saved.species == ["M", "On"] and saved["M"].equal(expected["M"])
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", ["", "--summary --bins 8"])
def test_joined_shards_report_and_hold_what_one_run_does(run, tmp_path, option):
    command = f"simulate telegraph --t-end 3 --points 4 --cells 50 --seed 5 {option}"
    table = run(f"{command} --out whole.csv")[1].splitlines()[1:-1]
    for index in (1, 2):
        assert f"shard {index}/2" in run(f"{command} --shard {index}/2 --out {index}.nc")[1]
    assert "these are missing: 1." in run("join 2.nc --out c.nc")[0]
    code, text = run("join 2.nc 1.nc --out c.nc --plot c.png")
    assert code == 0 and text.splitlines()[1:-2] == table and (tmp_path / "c.png").exists()
    ts.load(tmp_path / "c.nc", lazy=True).save(tmp_path / "c.csv")
    assert (tmp_path / "c.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_published_models_run_with_the_remedy_offered(run, data):
    for name, remedy in (
        ("cao2013_schlogl", "--boundary ES"),
        ("gardner2000_toggle", "--system-size"),
    ):
        command = f"simulate {data.resolve()}/models/{name}.xml --t-end 5 --cells 20"
        assert remedy in run(command)[0]
        assert run(f"{command} {remedy} {'2' * remedy.endswith('size')}")[0] == 0


def test_inspect(run):
    text = run("inspect hog1")[1]
    assert "10 species, 12 reactions" in text and "\n  PTP2 + HOG1P_PTP2\n" in text
    source = run("inspect hog1 --kernel")[1]
    assert "def weigh" in source and "STL1" not in source and "0.0003" not in source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out c.xlsx", "must end in .nc or .csv"),
        ("--plot no/c.png", "does not exist"),
        ("--parameters k_tx", "NAME=NUMBER"),
        ("--parameters ktx=1", "Did you mean 'k_tx'"),
        ("--max-events 1e1 --out c.nc", "max_events = 10"),
        ("--shard 0/4 --seed 1 --out c.nc", "I from 1 to N"),
        ("--shard 1/4 --seed 1", "needs a .nc file"),
        ("--shard 1/4 --out c.nc", "need a seed"),
        ("--bins 9", "goes with --summary"),
        ("--scheduler nonsense://here", "cannot reach a Dask scheduler"),
        ("--cells 1000000000000000 --out c.nc", "needs at least"),
    ],
)
def test_errors_are_plain_and_write_nothing(run, tmp_path, options, message):
    code, text = run(f"simulate telegraph --t-end 50 {options}")
    assert code and message in f"{code}{text}"
    assert not list(tmp_path.iterdir())


def test_help_does_not_load_torch():
    script = "import sys; sys.modules['torch'] = None; from torchssa.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "simulate" in done.stdout


def test_fit(run, tmp_path):
    model = ts.load_model("telegraph")
    paths = ts.simulate_paths(model, 5, 20, seed=1).hide("Off")
    paths.save(tmp_path / "jumps.csv")
    command = "fit telegraph jumps.csv --unknown k_tx,k_on --seed 1 --out fit.nc --plot fit.png"
    assert "--t-end" in run(f"{command} --kind paths")[1]
    code, text = run(f"{command} --t-end 5")
    assert code == 0 and "r_hat" in text and (tmp_path / "fit.png").exists()
    expected = ts.fit(model, paths, ["k_tx", "k_on"], seed=1)
    assert ts.load(tmp_path / "fit.nc")["k_tx"].equal(expected["k_tx"])


def test_regulator_fits_ranks_and_reuses_a_saved_fit(run, data, tmp_path):
    p53 = data.resolve() / "p53/p53_mas5"
    assert "dose_gy" in run(f"regulator {p53}_5genes.csv")[0]
    code, text = run(
        f"regulator {p53}_5genes.csv --where dose_gy=5 --anchor p21:D=0.8,S=1 --ess 0 "
        "--out fit.nc --plot activity.png"
    )
    assert code == 0 and "p21 has D = 0.8, S = 1" in text and (tmp_path / "activity.png").exists()
    array = f"--rank {p53}_array_values.csv.gz --rank-sd {p53}_array_sds.csv.gz"
    assert run(f"regulator fit.nc {array} --out ranks.csv")[0] == 0
    lines = (tmp_path / "ranks.csv").read_text().splitlines()
    assert len(lines) == 22_284 and lines[1].startswith("203409_at,")


def test_fit_takes_snapshots_long_and_wide(run, tmp_path):
    cohort = ts.simulate(ts.load_model("telegraph"), [1, 3], 400, seed=1, record="M")
    table = cohort.observe(snapshots=True)
    table.to_csv(tmp_path / "long.csv", index=False)
    wide = table.assign(cell=table["cell"] // 2).pivot(index="cell", columns="time", values="M")
    wide.rename(columns="{:g}min".format).to_csv(tmp_path / "wide.csv", index=False)
    options = "--unknown k_tx --sampler map --seed 1 --plot-kind predictive --plot p.png"
    found = [run(f"fit telegraph {data} {options}") for data in ("long.csv", "wide.csv --wide M")]
    assert found[0] == found[1] and found[0][0] == 0 and "Snapshots of 400 cells" in found[0][1]


def test_fit_takes_traces(run, tmp_path):
    (tmp_path / "m.toml").write_text(
        'reactions = ["-> X : k"]\n[parameters]\nk = 200\n[observations]\ny = "Normal(X, 5)"\n'
    )
    cohort = ts.simulate(ts.load_model(tmp_path / "m.toml"), [1, 2, 3], 4, seed=1)
    cohort.observe(1).to_csv(tmp_path / "t.csv", index=False)
    code, text = run("fit m.toml t.csv --unknown k --sampler map --plot-kind cells --plot p.png")
    assert code == 0 and "Traces of 4 cells" in text and "likelihood 'lna'" in text
