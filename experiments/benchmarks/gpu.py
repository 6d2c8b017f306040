"""Events a second on a CUDA card: the kernel beside `method="torch"`, on Hog1 cells."""

import numpy as np
import torch
from timing import events_of, fastest, header, row

import torchssa as ts


def main():
    model, times = ts.load_model("hog1"), np.linspace(0, 2000, 101)
    ts.simulate(model, [0], 1, device="cuda")
    print(torch.cuda.get_device_name(), "\n")
    header("cells", "recorded", "kernel, events/s", "torch, events/s", "ratio")
    for cells, record in ((50_000, None), (1_000_000, "STL1")):
        runs = (
            events_of(model, times, cells, device="cuda", method=method, record=record)
            for method in ("generated", "torch")
        )
        kernel, tensors = (events / seconds for seconds, events in fastest(*runs, repeats=2))
        row(
            f"{cells:,}",
            record or "all",
            f"{kernel:.2e}",
            f"{tensors:.2e}",
            f"{kernel / tensors:.0f}",
        )


if __name__ == "__main__":
    main()
