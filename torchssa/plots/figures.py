"""Making a figure, and writing it to a file."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchssa.formats.files import PLOT_SUFFIXES, check_destination, replacing

COLOUR = "#1f6fb2"


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot knows of, so that notebooks and `plt.show()` display it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def panel_grid(
    count: int, columns: int = 5, height: float = 2.5, width: float = 2.7
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = new_figure(max(5.5, 1 + width * columns), 0.6 + height * rows)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure, panels


def save_figure(figure: Figure, path: Path) -> None:
    suffix = check_destination(path, PLOT_SUFFIXES)
    # On a full disk, matplotlib's PDF writer fails with an error that does not name the cause.
    figure.savefig(buffer := io.BytesIO(), format=suffix[1:], dpi=130)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())
