"""From the names that a user gives to one source for each model."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from letterpress.model.locating import folder_named, open_model
from letterpress.model.own_code.model import OwnModel
from letterpress.model.storage.files import exists
from letterpress.model.storage.folder import CONFIG, WEIGHTS
from letterpress.model.storage.model import Model
from letterpress.service.core.served import ServedModel


@dataclass(eq=False)
class LiveArguments:
    """What `letterpress.load` is given for a module or a function."""

    model: Any
    vocabulary: Any
    window: int | None
    lines: bool | None
    name: str | None


# A name as `open_model` takes it, a Python file, a live model, or a model that is loaded already.
type Given = str | LiveArguments | ServedModel
type Location = Given | None


class Source(NamedTuple):
    location: Location
    stamp: tuple[object, ...] | None  # changes when the model may have; None if it is no folder or Python file


def find_sources(given: Sequence[Given], serving: Collection[Location] = ()) -> list[Source]:
    """A folder of model folders stands for each of them. A folder that is `serving` counts even if it is empty now."""
    sources: list[Source] = []
    for name in given:
        if not isinstance(name, str):
            sources.append(Source(name, None))
            continue
        inner = _model_folders_in(folder_named(name), serving)
        sources += [Source(location, _stamp(folder_named(location))) for location in inner or [name]]
    return sources or [Source(None, None)]


def open_source(location: str | LiveArguments | None, try_kernel: bool) -> Model | OwnModel:
    """Only here does a file run as code, and `find_sources` passes on no file but those that the operator named."""
    if isinstance(location, LiveArguments):
        from letterpress.model.importing.loading import open_live_model  # which needs torch

        return open_live_model(**vars(location), try_kernel=try_kernel)
    if location and _names_a_python_file(folder_named(location)):
        from letterpress.model.importing.python_file import open_python_file

        return open_python_file(folder_named(location), try_kernel)
    return open_model(location)


def _names_a_python_file(path: Path) -> bool:
    return path.suffix == ".py" and not path.is_dir()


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
        return exists(folder / CONFIG) or exists(folder / WEIGHTS)
    except OSError:
        return True  # reading it will say what is wrong


def _stamp(folder: Path) -> tuple[object, ...] | None:
    if _names_a_python_file(folder):  # it may read its weights from anywhere, so it always counts as changed
        return (object(),)
    if not folder.is_dir():
        return None
    files = []
    with contextlib.suppress(OSError):  # reading it will say what is wrong
        for path in sorted(folder.iterdir()):
            status = path.stat()
            files.append((path.name, status.st_ino, status.st_size, status.st_ctime_ns))
    return tuple(files)
