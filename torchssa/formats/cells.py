"""What the text in a table's cells means: a number, a missing value, or a name."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

#: Stand for no value in a column of numbers. In a column of labels they are ordinary text.
MISSING = frozenset(
    ["", "na", "nan", "-nan", "n/a", "n.a.", "#n/a", "#na", "<na>", "null", "none", "missing"]
) | {"nd", "n.d.", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?"}

_MINUS = "\N{MINUS SIGN}"
_SIGN = f"[-+{_MINUS}]?"
_NUMBER = rf"{_SIGN}(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE]{_SIGN}[0-9]+)?"
_THOUSANDS = rf"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"
_SURE_DECIMAL = {
    mark: re.compile(rf"^(?={_SIGN}[0-9]*[{mark}])(?!{_THOUSANDS}$){_NUMBER}$", re.MULTILINE)
    for mark in ",."
}

is_number = re.compile(_NUMBER).fullmatch
may_be_thousands = re.compile(_THOUSANDS).fullmatch

#: What a spreadsheet calls a row that sums up the others, in `plain` form.
TOTALS = frozenset(["total", "totals", "grandtotal", "sum", "mean", "average", "median", "stdev"])


def to_floats(texts: np.ndarray) -> np.ndarray | None:
    """The numbers that `texts` spell, with either decimal mark; None unless all are numbers."""
    joined = "".join(texts.tolist())
    # Python's float() also takes "inf", "1_000" and other alphabets' digits.
    if joined.replace(_MINUS, "").encode(errors="replace").translate(None, b"0123456789+-.,eE"):
        return None
    if "," in joined or _MINUS in joined:
        texts = np.array([text.replace(",", ".").replace(_MINUS, "-") for text in texts], object)
    try:
        return texts.astype(np.float64)
    except ValueError:
        return None


def are_missing(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(MISSING.__contains__, map(str.lower, texts.tolist())), bool, len(texts))


def decimal_marks(columns: Iterable[np.ndarray]) -> set[str]:
    """The marks that some cell uses in a way that cannot separate thousands."""
    found: set[str] = set()
    for column in columns:
        joined = "\n".join(column.tolist())
        found |= {m for m in {",", "."} - found if m in joined and _SURE_DECIMAL[m].search(joined)}
    return found


def text_of(value: object) -> str:
    """A DataFrame's or workbook's value as a person would type it: 1.0 is "1"."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def texts_of(series: Any) -> np.ndarray:
    """The same for a whole column, with "" for a missing value."""
    try:
        codes, values = pd.factorize(series)
    except TypeError:  # lists and the like, in a column of annotations
        codes, values = pd.factorize(series.map(str))
    return np.asarray(np.array([*map(text_of, values.to_numpy()), ""], object)[codes])


def is_total(labels: np.ndarray, row: int) -> bool:
    """Whether this row, and no other, has a label such as Total."""
    return plain(labels[row]) in TOTALS and (labels == labels[row]).sum() == 1


def replicate_labels(texts: np.ndarray) -> np.ndarray:
    """Replicates as they were written, except that "01" and "1.0" are "1"."""
    codes, written = pd.factorize(texts)
    labels = [re.sub(r"^0{0,9}([0-9]+)(?:[.,]0*)?$", r"\1", label) for label in written]
    return np.asarray(np.array(labels, object)[codes])


def plain(name: str) -> str:
    """A column's name without case, punctuation or a bracketed unit: "Time (h)" is "time"."""
    return re.sub(r"[\W_]", "", re.split(r"[(\[]", name, maxsplit=1)[0].casefold())
