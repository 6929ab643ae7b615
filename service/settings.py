"""Every server option. Each is a flag of `letterpress serve`, and LETTERPRESS_<NAME> in the environment or `.env`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from letterpress.model.config import BackendChoice, Device
from letterpress.model.errors import LetterpressError

Unknown = Literal["error", "skip"]


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "letterpress"  # noqa: PTH111


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LETTERPRESS_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        allow_inf_nan=False,
    )

    model: str | None = Field(
        None, description="A model folder, story, shakespeare (the default), or a GPT-2 on the Hugging Face hub."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    device: Device = Field("auto", description="auto takes a CUDA GPU if there is one.")
    backend: BackendChoice = Field("auto", description="auto is the kernel on a CPU.")
    threads: int | None = Field(None, ge=1, le=256, description="Compute threads; by default the usable cores.")
    cache_dir: Path = Field(default_factory=_user_cache, description="Keeps the compiled kernel between starts.")

    stride: int = Field(1, ge=1, description="The default of a request's stride.")
    unknown: Unknown = Field("error", description="The default of a request's unknown.")

    max_tokens: int = Field(4096, ge=1, description="The most tokens in one sample.")
    max_request_tokens: int = Field(32768, ge=1, description="The most tokens that one request may write or score.")
    max_body_bytes: int = Field(1 << 20, ge=1, description="The largest request body.")
    max_queue: int = Field(512, ge=1, description="The most requests in progress; another gets 429.")
    max_batch: int = Field(64, ge=1, le=4096, description="The most cache slots, one for each running sample.")
    cache_mb: int = Field(2048, ge=1, description="The most memory for cache slots, in MiB.")

    request_timeout: float = Field(300, gt=0, description="Seconds until an unfinished request gets 504.")
    read_timeout: float = Field(10, gt=0, description="Seconds for a client to send a whole request.")
    keep_alive: int = Field(75, ge=1, description="Seconds that an idle connection stays open.")
    shutdown_delay: float = Field(0, ge=0, description="Seconds after SIGTERM in which new work is still taken.")
    shutdown_grace: float = Field(8, ge=0, description="Seconds after that for accepted work to finish.")

    api_key: SecretStr | None = Field(None, description="If set, clients must send Authorization: Bearer KEY.")
    cors_origins: Annotated[list[str], NoDecode] = Field(
        [], description="Origins whose pages may call the service, separated by commas; * for any."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="info logs each request.")

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, origins: Any) -> Any:
        if not isinstance(origins, str):
            return origins
        return [bare for origin in origins.split(",") if (bare := origin.strip(" []\"'/").lower())]

    @classmethod
    def read(cls, **flags: Any) -> "Settings":
        """Flags win over the environment, and the environment over `.env`."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            raise LetterpressError(f"--{name.replace('_', '-')} (LETTERPRESS_{name.upper()}): {problem}") from None
        except UnicodeDecodeError:
            raise LetterpressError(".env is not UTF-8; save it as UTF-8") from None
