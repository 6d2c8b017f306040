"""The progress bar of long runs."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: Seconds before a progress bar appears unasked.
PATIENCE = 1.5


@contextmanager
def progress_bar(title: str, total: int, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Shows how much is done. Unasked, only on a terminal or in a notebook."""
    watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    shown = wanted or (wanted is None and watched and importlib.util.find_spec("rich"))
    due = time.monotonic() + (0 if wanted else PATIENCE)
    with ExitStack() as context:
        bar = None

        def show(done: float) -> None:
            nonlocal bar
            if bar is None and shown and time.monotonic() >= due:
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=not wanted)
                context.enter_context(bar).add_task(title, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield show
