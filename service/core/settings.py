"""The settings that the library and the server share."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from letterpress.model.config import BackendChoice, Device, Precision
from letterpress.service.core.parameters import Seed, Unknown


def _cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("LETTERPRESS_CACHE_DIR") or Path(user_cache, "letterpress"))


class CoreSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    device: Device = Field(default="auto", description="auto takes a CUDA GPU only for a large model.")
    backend: BackendChoice = Field(default="auto", description="auto is the kernel on a CPU.")
    precision: Precision = Field(default="float32", description="int8 is faster, and gives other text.")
    threads: int | None = Field(default=None, ge=1, le=256, description="By default the usable cores.")
    cache_dir: Path = Field(default_factory=_cache_folder, description="Keeps the compiled kernel between starts.")

    stride: int | None = Field(default=None, ge=1, description="The default of a request's; else the model's own.")
    unknown: Unknown = Field(default="error", description="The default of a request's unknown.")
    seed: Seed | None = Field(default=None, description="The default of a request's seed; else each gets a random one.")

    max_tokens: int = Field(default=4096, ge=1, description="The most tokens in one sample.")
    max_request_tokens: int = Field(default=32768, ge=1, description="The most that one request may write or score.")
    max_batch: int = Field(default=64, ge=1, le=4096, description="The most KV cache slots of each model.")
    memory_mb: int | None = Field(default=None, ge=1, description="The most memory for the whole process, in MiB.")
    cache_mb: int | None = Field(default=None, ge=1, description="The most of it for KV cache slots, in MiB.")
    prefix_reuse: bool = Field(default=True, description="Keep what was computed, for prompts that begin alike.")
