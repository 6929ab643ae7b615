"""What this process may compute on."""

import ctypes
import mmap
import os
import resource
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from letterpress.model.config import Device
from letterpress.model.errors import LetterpressError

if TYPE_CHECKING:
    import torch

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
UNLIMITED = 1 << 62  # cgroup v1 writes "no limit" as a number just under 2**63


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


def has_bfloat16_instructions() -> bool:
    """Whether this CPU multiplies bfloat16 numbers itself. Elsewhere torch emulates that, slowly."""
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get("avx512bf16"))


def usable_cores(cgroups: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    """The cores in our affinity mask, or fewer under a CPU quota. torch and Numba both overlook the quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [
        _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _our_groups("cpu", cgroups, membership)
    ]
    quotas = [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return max(1, min([cores, *quotas]))


def memory_limit(cgroups: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int | None:
    """The bytes at which our container, or a group around it, has its processes killed. None for no limit."""
    limits = [
        int(word)
        for group in _our_groups("memory", cgroups, membership)
        for word in _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if word.isdigit()
    ]
    return min((limit for limit in limits if limit < UNLIMITED), default=None)


def resident_bytes() -> int:
    """The memory that this process holds. Where there is no /proc, the most that it has held."""
    if pages := _words(Path("/proc/self/statm")):
        return int(pages[1]) * mmap.PAGESIZE
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes


def _our_groups(controller: str, cgroups: Path, membership: Path) -> list[Path]:
    """The folders of our cgroup and of each one around it, in version 2's tree and in version 1's."""
    groups = [cgroups, cgroups / controller]
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree, own = cgroups / controller if controllers else cgroups, Path(path.lstrip("/"))
            groups += [tree / group for group in (own, *own.parents)]
    return groups


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
