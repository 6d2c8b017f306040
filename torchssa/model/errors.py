"""The package's exceptions, and the suggestion that ends a message about an unknown name."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of every error that torchssa raises for a user to act on."""


class ModelError(Error):
    """A model is malformed, or uses a feature that is not supported."""


class DataError(Error):
    """A table or result file cannot be read or written."""


class SimulationError(Error):
    """A simulation cannot start, or cannot go on exactly."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    by_case = {candidate.casefold(): candidate for candidate in reversed(names)}
    nearest = difflib.get_close_matches(str(name).casefold(), by_case, n=1)
    if nearest:
        hint = f"Did you mean {by_case[nearest[0]]!r}?"
    elif names:
        hint = f"Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
    else:
        hint = "There are none."
    return f"unknown {kind} {name!r}. {hint}"


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any error raised inside."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{place}: {error}") from None
