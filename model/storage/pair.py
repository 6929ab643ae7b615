"""A folder's two files, read and replaced as one thing.

Only one rename can be atomic, so the rename of the weights is the moment at which the model changes. The new config is
on the disk before that, under a pending name that follows from the new weights' checksums. A reader opens the weights
and takes their pending config if there is one, and config.json otherwise. So it has nothing to repair or to wait for.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.files import one_writer, replace_file
from letterpress.model.storage.tensors import SafetensorsFile

CONFIG, WEIGHTS = "config.json", "model.safetensors"
PENDING_PREFIX = f"{CONFIG}.pending-"
TAG_DIGITS = 16
MAX_READS = 10  # each further one needs a whole replacement to have happened during the last


def read_pair(folder: Path) -> tuple[bytes, SafetensorsFile]:
    """Return the config's content and the open weights, both of one model, even while it is being replaced."""
    for _ in range(MAX_READS):
        weights = SafetensorsFile(folder / WEIGHTS)
        try:
            config = _pending_config(folder, weights.metadata).read_bytes()
        except FileNotFoundError:
            config = (folder / CONFIG).read_bytes()
        if not weights.was_replaced():
            break
    return config, weights


def write_pair(folder: Path, config: bytes, weights: bytes, metadata: Mapping[str, str]) -> None:
    """Replace both files. `metadata` is what the weights' header holds."""
    with one_writer(folder):
        try:
            replace_file(_pending_config(folder, metadata), config)
            replace_file(folder / WEIGHTS, weights)
        finally:
            _settle(folder)


def remove_pair(folder: Path) -> None:
    with one_writer(folder):
        for name in (WEIGHTS, CONFIG):
            (folder / name).unlink(missing_ok=True)
        _settle(folder)


def _settle(folder: Path) -> None:
    """Rename the present weights' pending config to config.json, and delete those that unfinished writes left."""
    with contextlib.suppress(FileNotFoundError, LetterpressError):  # no weights, damaged ones, or nothing pending
        _pending_config(folder, SafetensorsFile(folder / WEIGHTS).metadata).replace(folder / CONFIG)
    for path in folder.glob(f"{PENDING_PREFIX}{'[0-9a-f]' * TAG_DIGITS}*"):
        path.unlink()


def _pending_config(folder: Path, metadata: Mapping[str, str]) -> Path:
    tag = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()[:TAG_DIGITS]
    return folder / f"{PENDING_PREFIX}{tag}"
