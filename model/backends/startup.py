"""Choosing a backend for a model, starting it, and checking it against the definition."""

import logging
from pathlib import Path
from typing import Self

from letterpress.model.backends.base import Backend
from letterpress.model.backends.checking import Check
from letterpress.model.backends.cpu.backend import KernelBackend
from letterpress.model.backends.machine_code import load_machine_code
from letterpress.model.backends.reference import Reference
from letterpress.model.config import Architecture, BackendChoice, Device, Precision
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import choose_device, prepare
from letterpress.model.native.pages import trim_heap
from letterpress.model.own_code.model import OwnModel
from letterpress.model.storage.model import Model

MIN_GPU_PARAMETERS = 30_000_000  # parameters; a smaller model's step on a card is mostly the cost of launching it


class Launcher:
    """Starts backends, from any thread.

    The models of one `with` block share the process that checks them, which ends with the block. The backends live on
    until they are dropped, and the launcher may be entered again.
    """

    def __init__(
        self, kind: BackendChoice, device: Device, precision: Precision, threads: int, cache_folder: Path
    ) -> None:
        if kind == "kernel" and device == "cuda":
            raise LetterpressError("the kernel backend runs on a CPU only; use --backend torch with --device cuda")
        if precision == "int8" and (kind == "torch" or device == "cuda"):
            raise LetterpressError("the torch backend has no int8; use --precision float32, or the kernel on a CPU")
        if device == "cuda":
            choose_device(device)  # refuses a machine without one
        self._kind, self._device, self._precision, self._threads = kind, device, precision, threads
        self._cache_folder, self._reference = cache_folder, Reference()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._reference.close()
        trim_heap()

    def start(self, model: Model | OwnModel, slots: int) -> Backend:
        """A LetterpressError concerns this model alone."""
        if isinstance(model, OwnModel):
            return self._start_own_code(model, slots)
        if self._kind == "module":
            raise LetterpressError(
                f"the module backend calls a model's own code, and {model.name} has only weights; use --backend auto"
            )
        load_machine_code(self._cache_folder, make_room=self._reference.close)
        try:
            on_gpu = self._wants_gpu(model.architecture) and choose_device(self._device) == "cuda"
            check = Check(model, self._precision, self._reference, self._cache_folder)
            if on_gpu and (backend := self._try_gpu(model, slots, check)):
                return backend
            return check.passed(self._on_cpu(model, slots))
        except (MemoryError, OSError) as error:
            raise LetterpressError(f"the model could not be loaded: {str(error) or 'out of memory'}") from error

    def _start_own_code(self, model: OwnModel, slots: int) -> Backend:
        from letterpress.model.backends.module import ModuleBackend

        if self._precision == "int8" or self._kind in ("kernel", "torch"):
            setting = "precision int8" if self._precision == "int8" else f"backend {self._kind}"
            raise LetterpressError(f"{setting} cannot work on {model.name}, which runs on its own code: {model.why}")
        if self._device not in ("auto", model.code.device.type):
            raise LetterpressError(
                f"the device is {self._device}, but {model.name} runs on its own code, and its weights are on "
                f"{model.code.device.type}; move them, or use --device auto"
            )
        load_machine_code(self._cache_folder, make_room=self._reference.close)  # for the sampler
        return ModuleBackend(model, slots, self._threads)

    def _wants_gpu(self, shape: Architecture) -> bool:
        if self._device == "auto" and self._kind == "auto":
            return self._precision == "float32" and shape.parameters >= MIN_GPU_PARAMETERS
        return self._device != "cpu" and self._kind != "kernel"

    def _try_gpu(self, model: Model, slots: int, check: Check) -> Backend | None:
        try:
            return check.passed(self._in_torch(model, slots, "cuda"))
        except Exception as error:  # a card that is too old or too full fails in many ways
            cause = str(error).strip().partition("\n")[0]
            if self._device == "cuda":
                raise LetterpressError(f"the GPU cannot run this model ({cause}); use --device cpu") from error
            logging.getLogger(__name__).warning("the GPU cannot run %s, so the CPU will: %s", model.name, cause)
            return None

    def _on_cpu(self, model: Model, slots: int) -> Backend:
        if self._kind == "torch":
            prepare("cpu", self._threads)  # the one case in which torch's threads are ours to set
            return self._in_torch(model, slots, "cpu")
        return KernelBackend(model.architecture, model.tensors, slots, self._threads, self._precision)

    def _in_torch(self, model: Model, slots: int, device: str) -> Backend:
        from letterpress.model.backends.pytorch import TorchBackend

        return TorchBackend(model.architecture, model.tensors, slots, self._threads, device)
