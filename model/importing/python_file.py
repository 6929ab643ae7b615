"""Running a Python file that the operator named, for the model that it defines."""

import contextlib
import importlib
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.loading import open_live_model
from letterpress.model.own_code.model import OwnModel
from letterpress.model.storage.model import Model
from letterpress.model.user_model import summary

_lock = threading.RLock()  # a file is run with the whole interpreter's settings changed
_imported_neighbours: set[str] = set()  # the modules that the last file imported from its own folder


def open_python_file(path: Path, try_kernel: bool = True) -> Model | OwnModel:
    """The file defines `model` and `vocabulary`, and perhaps `window` and `lines`. The model has the file's name."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's own raises where it may not look)
        raise LetterpressError(f"there is no file at {path}, or it may not be read")
    with _lock, _as_a_script(path):
        names = _run(path)
        if missing := [name for name in ("model", "vocabulary") if names.get(name) is None]:
            raise LetterpressError(
                f"{path} must define {' and '.join(missing)} at its top level, and outside any "
                '`if __name__ == "__main__":`'
            )
        # A training script may well use this name for its text.
        lines = names["lines"] if isinstance(names.get("lines"), bool) else None
        try:
            return open_live_model(
                names["model"], names["vocabulary"], names.get("window"), lines, name=path.stem, try_kernel=try_kernel
            )
        except LetterpressError as error:
            raise LetterpressError(f"{path}: {error}") from error


def _run(path: Path) -> dict[str, Any]:
    script = str(path.absolute())
    try:
        return runpy.run_path(script, run_name=f"letterpress_model_{path.stem}")
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script]
        place = f"{path}, line {frames[-1].lineno}," if frames else str(path)
        raise LetterpressError(f"{place} raised {summary(error)}") from error


@contextlib.contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    """As under `python FILE`, it has no arguments and may import its neighbours. A reload imports them anew."""
    folder = path.absolute().parent
    while _imported_neighbours:
        sys.modules.pop(_imported_neighbours.pop(), None)
    importlib.invalidate_caches()
    before, settings = set(sys.modules), (sys.argv, sys.dont_write_bytecode)
    sys.argv, sys.dont_write_bytecode = [str(path)], True  # bytecode would hide an edit made within the same second
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.argv, sys.dont_write_bytecode = settings
        _imported_neighbours.update(name for name in set(sys.modules) - before if _is_from(folder, name))
        sys.path.remove(str(folder))


def _is_from(folder: Path, module_name: str) -> bool:
    """A virtual environment inside the folder does not count."""
    top = module_name.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return str(folder / f"{top}.py") in places or str(folder / top) in places
