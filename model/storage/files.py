"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
import secrets
from pathlib import Path


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True)
        folder.chmod(0o755)  # a container reads it as another user


def write_draft(path: Path, content: bytes) -> Path:
    """A finished, world-readable file beside `path`, ready to be renamed onto it."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(0o644)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return draft


def write_atomically(path: Path, content: bytes) -> None:
    write_draft(path, content).replace(path)
