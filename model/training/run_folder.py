"""A run's files. None of them takes the place of a user's own, or of a model before the run has finished."""

import contextlib
import io
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.files import exists, make_folder, write_atomically
from letterpress.model.storage.folder import check_vacant, read_model, write_model
from letterpress.model.storage.model import Model
from letterpress.model.storage.pair import CONFIG, WEIGHTS, remove_pair
from letterpress.model.training.curve import is_our_curve

STATE = "training.pt"
STATE_KEYS = {"options", "origin", "trainer", "history", "recent_losses"}
REPLACEMENT = "training.new"  # the folder, inside --out, of a run that will replace what is there


class RunFolder:
    def __init__(self, out: Path, is_replacement: bool) -> None:
        self.out = out
        self.path = out / REPLACEMENT if is_replacement else out  # where the run writes as it goes

    @classmethod
    def for_new_run(cls, out: Path, replace: bool) -> "RunFolder":
        check_vacant(out, replace=True)
        states = [path for path in (out / STATE, out / REPLACEMENT / STATE) if path.exists()]
        for path in states:
            _read_state(path)  # it may be a user's own
        if states and not replace:
            raise LetterpressError(f"{out} holds a training run; go on with --resume, or start anew with --force")
        check_vacant(out, replace)
        folder = cls(out, is_replacement=bool(states) or (out / CONFIG).exists() or (out / WEIGHTS).exists())
        check_vacant(folder.path, replace)
        return folder

    @classmethod
    def of_saved_run(cls, out: Path) -> "RunFolder":
        folder = cls(out, is_replacement=(out / REPLACEMENT / STATE).exists())
        if not exists(folder.path / STATE):
            raise LetterpressError(f"there is no run to resume: {out / STATE} does not exist")
        return folder

    def check_room(self, needed_bytes: int) -> None:
        free = shutil.disk_usage(next(filter(Path.exists, (self.path, *self.path.absolute().parents)))).free
        if free < needed_bytes:
            raise LetterpressError(
                f"the run needs {needed_bytes / 1e6:,.1f} MB in {self.out}, whose disk has {free / 1e6:,.1f} MB free"
            )

    def create(self) -> None:
        with self._writing():
            make_folder(self.path)
            if self.path != self.out:  # it may hold an earlier replacement that was given up
                (self.path / STATE).unlink(missing_ok=True)  # first, so that no state outlives its model
                remove_pair(self.path)

    def read_state(self) -> dict[str, Any]:
        return _read_state(self.path / STATE)

    def write_state(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        with self._writing():
            write_atomically(self.path / STATE, content.getvalue())

    def read_model(self) -> Model | None:
        return read_model(self.path) if (self.path / WEIGHTS).exists() else None

    def write_model(self, model: Model) -> None:
        write_model(model, self.path, replace=True)

    def write_curve(self, picture: bytes) -> None:
        with self._writing():
            write_atomically(curve_in(self.path), picture)

    def finish(self) -> None:
        """Move a replacement into --out. Its state goes last, so that --resume completes a move that was cut short."""
        if self.path == self.out:
            return
        write_model(read_model(self.path), self.out, replace=True)
        with self._writing():
            with contextlib.suppress(FileNotFoundError):
                curve_in(self.path).replace(curve_in(self.out))
            (self.path / STATE).replace(self.out / STATE)
            remove_pair(self.path)
            if not any(self.path.iterdir()):
                self.path.rmdir()
        self.path = self.out

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LetterpressError(f"cannot write to {self.out}: {error.strerror}") from error


def curve_in(folder: Path) -> Path:
    """loss.png, or where that is another picture, loss-2.png and so on."""
    paths = (folder / ("loss.png" if number == 1 else f"loss-{number}.png") for number in count(1))
    return next(path for path in paths if not path.exists() or is_our_curve(path))


def _read_state(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, contextlib.suppress(Exception):  # torch raises many kinds
        state = torch.load(file, map_location="cpu", weights_only=True)
        if state.keys() >= STATE_KEYS:
            return state
    raise LetterpressError(f"{path} is damaged, or is not Letterpress's; move it away, or choose another --out")
