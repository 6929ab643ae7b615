"""From the names that a user gives to one source for each model."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from letterpress.model.locating import folder_named
from letterpress.model.storage.folder import CONFIG, WEIGHTS
from letterpress.service.core.served import ServedModel

Location = str | None | ServedModel  # a name as `open_model` takes it, or a model that is loaded already


class Source(NamedTuple):
    location: Location
    stamp: tuple[object, ...] | None  # changes when the folder's files do; None if it is no folder


def find_sources(given: Sequence[str | ServedModel], serving: Collection[Location] = ()) -> list[Source]:
    """A folder of model folders stands for each of them. A folder that is `serving` counts even if it is empty now."""
    sources: list[Source] = []
    for name in given:
        if not isinstance(name, str):
            sources.append(Source(name, None))
            continue
        inner = _model_folders_in(folder_named(name), serving)
        sources += [Source(location, _stamp(folder_named(location))) for location in inner or [name]]
    return sources or [Source(None, None)]


def _model_folders_in(folder: Path, serving: Collection[Location]) -> list[str]:
    try:
        if not folder.is_dir() or _holds_a_model(folder):
            return []
        visible = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    except OSError:
        return []  # reading it as a model will say what is wrong
    return [str(path) for path in visible if _holds_a_model(path) or str(path) in serving]


def _holds_a_model(folder: Path) -> bool:
    try:
        return (folder / CONFIG).exists() or (folder / WEIGHTS).exists()
    except PermissionError:
        return True  # reading it will say what is wrong


def _stamp(folder: Path) -> tuple[object, ...] | None:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's own raises where it may not look)
        return None
    files = []
    with contextlib.suppress(OSError):  # reading it will say what is wrong
        for path in sorted(folder.iterdir()):
            status = path.stat()
            files.append((path.name, status.st_ino, status.st_size, status.st_ctime_ns))
    return tuple(files)
