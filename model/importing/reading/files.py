"""A downloaded file that is not what its name says."""

import json
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError


def check_is_real(path: Path) -> bytes:
    """Refuse the things that failed downloads leave behind. Returns the file's first bytes."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise LetterpressError(
            f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
        )
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise LetterpressError(f"{path} is a web page; download the raw file")
    if not head:
        raise LetterpressError(f"{path} is empty; copy or download it again")
    return head


def read_json(path: Path) -> Any:
    check_is_real(path)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LetterpressError(f"{path} is damaged, or is not JSON ({error}); copy or download it again") from None
