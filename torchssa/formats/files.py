"""Reading a file within a size limit, and writing one whole or not at all."""

import gzip
import os
import secrets
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchssa.model.errors import DataError, Error

MAX_BYTES = 200_000_000
RESULT_SUFFIXES, PLOT_SUFFIXES = (".nc", ".csv"), (".png", ".pdf", ".svg")


def read_text(path: Path, kind: type[Error]) -> str:
    """The text of a file, which is compressed if its name ends in `.gz`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        check_size(path.stat().st_size, kind)
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise kind("the file is damaged, or not compressed with gzip.") from None
    except OSError as error:
        raise kind(f"cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise kind("the file is not UTF-8 text. Save it again as UTF-8.") from None
    check_size(len(text), kind)
    return text


def check_size(size: int, kind: type[Error]) -> None:
    if size > MAX_BYTES:
        raise kind(f"the file holds more than the limit of {MAX_BYTES // 10**6} MB.")


def check_destination(path: Path, suffixes: Collection[str]) -> str:
    """The lower-case suffix of `path`, once it is seen that a file can go there."""
    if path.suffix.lower() not in suffixes:
        raise DataError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise DataError(f"cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise DataError(f"cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise DataError(f"cannot write {path}: the folder {path.parent} is read-only.")
    return path.suffix.lower()


def reason_of(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


def sync(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


def rename(written: Path, target: Path) -> None:
    """Once the content is on the disk, so that a power cut cannot leave the name without it."""
    sync(written)
    written.replace(target)
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def replacing(path: Path, reporting: bool = True) -> Iterator[Path]:
    """A temporary name to write to. It becomes `path` only if the block ends without an error.

    If `reporting`, the system's errors become a `DataError`.
    """
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with _nameless_until_done(partial) as written:
            yield written
        rename(partial, target)
    except OSError as error:
        if not reporting:
            raise
        raise DataError(f"cannot write {path}: {reason_of(error)}.") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _nameless_until_done(path: Path) -> Iterator[Path]:
    """Where Linux allows it, a file that the system removes if this process is killed."""
    handle = None
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            handle = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    if handle is None:
        yield path
        return
    try:
        yield (nameless := Path(f"/proc/self/fd/{handle}"))
        os.fsync(handle)
        try:
            os.link(nameless, path, src_dir_fd=handle)  # with any such handle, links are followed
        except OSError:
            shutil.copyfile(nameless, path)
    finally:
        os.close(handle)
