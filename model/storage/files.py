"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True)
        folder.chmod(0o755)  # a container reads it as another user


def write_atomically(path: Path, content: bytes) -> None:
    write_together(path.parent, {path.name: content})


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace no file until all are whole on the disk, then rename them in order.

    A draft has a plain, fixed name: one that a killed process leaves is seen, and the next write takes it over.
    """
    drafts = {name: folder / f"{name}.partial" for name in files}
    with _one_writer(folder):
        try:
            for name, content in files.items():
                _write_to_disk(drafts[name], content)
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


def _write_to_disk(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    path.chmod(0o644)


@contextlib.contextmanager
def _one_writer(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
