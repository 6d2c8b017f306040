"""One sheet of an .xlsx workbook as rows of text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from torchssa.formats.cells import text_of
from torchssa.formats.files import check_size
from torchssa.formats.grids import check_shape
from torchssa.model.errors import DataError, unknown

SUFFIXES = (".xlsx", ".xlsm")

_MAX_ROWS = 2**20


def read_sheet(path: Path, sheet: str | int | None) -> list[list[str]]:
    """A formula is never run: its cell gives the result that was saved with it."""
    with _opened(path, results=False) as book:
        title = _title(book, sheet)
        rows = list(_rows(book[title]))
    formulas = [(i, j) for i, row in enumerate(rows) for j, own in enumerate(row) if own[:1] == "="]
    if formulas:
        with _opened(path, results=True) as book:
            rows = list(_rows(book[title]))
        if not any(rows[i][j] for i, j in formulas):
            raise DataError(
                f"row {formulas[0][0] + 1}, column {formulas[0][1] + 1}: the formula has no saved "
                "result. Open the workbook in a spreadsheet and save it."
            )
    return rows


@contextmanager
def _opened(path: Path, results: bool) -> Iterator[Any]:
    import openpyxl  # type: ignore[import-untyped, unused-ignore]

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), DataError)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as book:
                yield book
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"cannot read the file: {error.strerror or error}.") from None
    except Exception as error:  # openpyxl lets every parser's own errors through
        raise DataError(f"the file is damaged, or not an .xlsx workbook ({error}).") from None


def _title(book: Any, sheet: str | int | None) -> str:
    titles: list[str] = [own.title for own in book.worksheets]
    if sheet is None:
        filled = [title for title in titles if any(map(any, _rows(book[title])))]
        if len(filled) > 1:
            raise DataError(
                f"the sheets {', '.join(map(repr, filled))} all hold something. "
                'Pick one with sheet="...", or save it as a file of its own.'
            )
        return (filled or titles)[0]
    if isinstance(sheet, int) and 0 <= sheet < len(titles):
        return titles[sheet]
    for title in titles:
        if title.strip().casefold() == str(sheet).strip().casefold():
            return title
    raise DataError(unknown("sheet", sheet, titles))


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the size that a file declares is often wrong
    width = 1
    for count, values in enumerate(sheet.values, 1):
        width = max(width, len(values))
        check_shape(count, width)
        if count > _MAX_ROWS:
            raise DataError(f"the sheet has more than the limit of {_MAX_ROWS:,} rows.")
        yield [text_of(getattr(value, "text", value)) for value in values]
