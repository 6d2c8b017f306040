"""Writing a table in which no text becomes a spreadsheet's formula."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from torchssa.formats.files import check_destination, replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV or TSV, by the suffix, whole or not at all. An index is written if it is named."""
    path = Path(path).expanduser()
    separator = _SEPARATORS[check_destination(path, _SEPARATORS)]
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    with replacing(path) as partial:
        as_text(frame).to_csv(partial, sep=separator, index=False, lineterminator="\n")


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an apostrophe before any text, headers too, that starts like a formula."""
    safe = frame.rename(columns=_quoted)
    for column, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            safe.isetitem(column, frame.iloc[:, column].map(_quoted))
    return safe


def _quoted(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # A lone carriage return is written without quotes, and would start a new row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
