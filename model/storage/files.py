"""Looking for files, and writing them so that a crash leaves the old content or the new, never a part."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def exists(path: Path) -> bool:
    """Whether the path is there. Where this user may not look it raises, while `Path.exists` would answer no."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return True


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True)
        folder.chmod(0o755)  # a container reads it as another user


def write_atomically(path: Path, content: bytes) -> None:
    with one_writer(path.parent):
        replace_file(path, content)


def replace_file(path: Path, content: bytes) -> None:
    """Write the content under another name, and rename that to `path`. The caller holds `one_writer`.

    That name is plain and fixed: a file that a killed process leaves is seen, and the next write takes it over.
    """
    unfinished = path.with_name(f"{path.name}.partial")
    unfinished.unlink(missing_ok=True)
    try:
        with unfinished.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.chmod(0o644)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    with _opened(path.parent) as descriptor, contextlib.suppress(OSError):  # not every file system syncs a folder
        os.fsync(descriptor)  # so that renames reach the disk in their order, should the power fail


@contextlib.contextmanager
def one_writer(folder: Path) -> Iterator[None]:
    """Wait until no other process writes to the folder, and keep others waiting. Readers never wait."""
    with _opened(folder) as descriptor:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
