"""The folder `NAME.partial`, where one process at a time builds a result that it can resume."""

import errno
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from torchssa.formats.checkpoints import read_checkpoint, write_checkpoint
from torchssa.formats.files import check_destination, reason_of, rename
from torchssa.model.errors import DataError

_held: set[Path] = set()
_holding = threading.Lock()


class Workspace:
    """`data` grows into the result, and `saved` is what the last commit said about it."""

    def __init__(self, path: Path) -> None:
        self.path, self.target = path, path.resolve()
        self.folder = self.target.with_name(f"{self.target.name}.partial")
        self.data, self._progress = self.folder / "unfinished", self.folder / "progress"
        self.saved: dict[str, Any] = {}
        self._identity: dict[str, Any] = {}

    def read(self) -> None:
        try:
            self.saved = read_checkpoint(self._progress, torch.device("cpu")) or {}
        except DataError:
            raise self.damaged() from None

    def claim(self, key: str, max_events: int, **identity: Any) -> None:
        """Take over the progress, which must be this run's. A higher limit changes no cell."""
        if self.saved and (self.saved["key"] != key or self.saved["max_events"] > max_events):
            raise DataError(
                f"{self.folder} holds the progress of another run: its model, settings, seed or "
                "version differ. Repeat that call to finish it, delete the folder, or write to "
                "another name."
            )
        kept = {name: self.saved.get(name, value) for name, value in identity.items()}
        self._identity = kept | {"key": key, "max_events": max_events}

    def commit(self, **progress: Any) -> None:
        write_checkpoint(self._progress, self._identity | progress, reporting=False)
        self.saved = self._identity | progress

    def finish(self) -> None:
        """Give the data their name, unless a process that was then killed already has."""
        if self.data.exists():
            rename(self.data, self.target)
        self.forget()

    def forget(self) -> None:
        self._progress.unlink(missing_ok=True)

    def damaged(self) -> DataError:
        return DataError(f"the progress in {self.folder} is damaged. Delete it to start again.")

    def tidy(self) -> None:
        for file in self.folder.glob(".*.partial"):
            file.unlink()
        if not self._progress.exists():
            self.data.unlink(missing_ok=True)


@contextmanager
def workspace(destination: str | os.PathLike[str]) -> Iterator[Workspace]:
    """The folder is removed at the end, unless it holds progress."""
    if not isinstance(destination, str | os.PathLike):
        raise DataError(f"out must be the name of a .nc file, not {destination!r:.60}.")
    space = Workspace(Path(destination).expanduser())
    check_destination(space.path, (".nc",))
    try:
        with _locked(space.folder, space.path):
            try:
                space.tidy()
                space.read()
                yield space
            finally:
                space.tidy()
    except OSError as error:
        remedy = f" Its progress is kept in {space.folder}: make room, and repeat the call."
        raise DataError(
            f"cannot write {space.path}: {reason_of(error)}.{remedy * bool(space.saved)}"
        ) from None


@contextmanager
def _locked(folder: Path, path: Path) -> Iterator[None]:
    busy = DataError(f"another run is writing {path}. Wait for it, or write to another name.")
    lock = folder / "lock"
    with ExitStack() as undo:
        # The system's lock is a process's, so it does not keep this one's threads apart.
        with _holding:
            if folder in _held:
                raise busy
            _held.add(folder)
        undo.callback(_held.remove, folder)
        folder.mkdir(exist_ok=True)
        undo.callback(_remove, folder)
        try:
            handle = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
            undo.callback(os.close, handle)
            _lock(handle, path)
            # The last holder may have removed the file since it was opened.
            if not os.path.samestat(os.fstat(handle), lock.stat()):
                raise busy
        except (BlockingIOError, PermissionError, FileNotFoundError):
            raise busy from None
        undo.callback(_remove, lock)
        yield


def _lock(handle: int, path: Path) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
        return
    import fcntl

    try:
        # Not flock, which forked workers would inherit and keep after this process is killed.
        fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        warnings.warn(
            f"this file system has no locks: let only one run write {path}.", stacklevel=1
        )


def _remove(path: Path) -> None:
    with suppress(OSError):
        (path.rmdir if path.is_dir() else path.unlink)()
