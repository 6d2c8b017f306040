"""What threads, variability and smooth inputs do to the events a second, at 101 output times."""

import numpy as np
from networks import HOG1_CLOSED, OSCILLATOR
from timing import events_of, fastest, header, machine, row

import torchssa as ts

TELEGRAPH = ts.load_model("telegraph")
POINTS = {"times": np.linspace(0, 50, 26), "values": 1 + 0.8 * np.sin(np.linspace(0, 25, 26))}
SIGNALS = {
    "a sine of eight periods": {"formula": "1 + 0.8 * sin(t)"},
    "a pulse": {"formula": "2 * (t / 15)**2 * exp(2 - 2 * t / 15)"},
    "26 points, linear": POINTS | {"interpolate": "linear"},
    "26 points, smoothed": POINTS | {"interpolate": "rbf"},
}


def compare(label, end, cells, first, second):
    """Each side is a model and a number of threads."""
    times = np.linspace(0, end, 101)
    runs = (events_of(model, times, cells, threads=threads) for model, threads in (first, second))
    before, after = (events / seconds for seconds, events in fastest(*runs, repeats=7))
    ratio = after / before if first[1] != second[1] else before / after
    row(label, f"{before / 1e6:.0f}", f"{after / 1e6:.0f}", f"{ratio:.2f}")


def all_rates_varying(model):
    names = list(model.parameters)
    return model.replace(variability=[{"names": names, "log_cov": 0.1 * np.eye(len(names))}])


def main():
    machine()
    header("million events a second", "one thread", "two threads", "speed-up")
    for model, end, cells in (
        (ts.load_model("hog1"), 2000, 50_000),
        (TELEGRAPH, 50, 50_000),
        (OSCILLATOR, 5, 2_000),
    ):
        compare(model.name, end, cells, (model, 1), (model, 2))
    print()
    header("million events a second", "without", "with", "time an event")
    for model, end in ((TELEGRAPH, 50), (HOG1_CLOSED, 2000)):
        label = f"{model.name}: every rate varies between cells"
        compare(label, end, 10_000, (model, 1), (all_rates_varying(model), 1))
    for model, rate, end in ((TELEGRAPH, "k_tx", 50), (HOG1_CLOSED, "c8", 2000)):
        lines = [line.replace(rate, f"{rate} * signal") for line in model.sections["reactions"]]
        signals = (
            SIGNALS
            if end == 50
            else {"a sine of eight periods": {"formula": "1 + 0.8 * sin(t / 40)"}}
        )
        for name, signal in signals.items():
            driven = model.replace(reactions=lines, inputs={"signal": signal})
            compare(
                f"{model.name}: transcription follows {name}", end, 10_000, (model, 1), (driven, 1)
            )


if __name__ == "__main__":
    main()
