"""Making a figure, and writing it to a file."""

from pathlib import Path

from matplotlib.figure import Figure

from torchssa.formats.files import PLOT_SUFFIXES, check_destination, replacing

COLOUR = "#1f6fb2"


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot knows of, so that notebooks and `plt.show()` display it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    suffix = check_destination(path, PLOT_SUFFIXES)
    with replacing(path) as partial:
        figure.savefig(partial, format=suffix[1:], dpi=130)
