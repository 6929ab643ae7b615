"""What this process may compute on."""

import ctypes
import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from letterpress.model.config import Device
from letterpress.model.errors import LetterpressError

if TYPE_CHECKING:
    import torch


def prepare(choice: Device, threads: int | None) -> "torch.device":
    """Set torch up for this machine."""
    import torch

    torch.set_num_threads(threads or usable_cores())
    torch.set_float32_matmul_precision("highest")  # no TF32
    return torch.device(choose_device(choice))


def choose_device(choice: Device) -> Literal["cpu", "cuda"]:
    """Imports torch only where there may be a GPU."""
    if choice == "cpu" or (choice == "auto" and not _has_cuda_driver()):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if choice == "cuda":
        cause = "no CUDA GPU is visible" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
        raise LetterpressError(f"the device is cuda, but {cause}; use --device cpu")
    return "cpu"


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores in our affinity mask, or fewer under a CPU quota. torch and Numba both overlook the quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = Path(next((word[4:] for word in _words(membership) if word.startswith("0::/")), ""))
    limits = [_words(cgroups / group / "cpu.max") for group in (own, *own.parents)]
    limits.append(_words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us"))  # cgroup v1
    quotas = [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return max(1, min([cores, *quotas]))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
