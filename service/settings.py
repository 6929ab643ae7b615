"""Every setting: those of a model, then those of the app around it, then those of the server around that."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from letterpress.model.config import BackendChoice, Device, Precision
from letterpress.model.errors import LetterpressError
from letterpress.service.validation import Seed, Unknown


def _cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("LETTERPRESS_CACHE_DIR") or Path(user_cache, "letterpress"))


class ModelSettings(BaseModel):
    """The keywords of `letterpress.load`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    device: Device = Field(default="auto", description="auto takes a CUDA GPU only for a large model.")
    backend: BackendChoice = Field(default="auto", description="auto is the kernel on a CPU, if it fits the model.")
    precision: Precision = Field(default="float32", description="int8 is faster, and gives other text.")
    threads: int | None = Field(default=None, ge=1, le=256, description="By default the usable cores.")
    cache_dir: Path = Field(default_factory=_cache_folder, description="Keeps compiled code and checks.")

    stride: int | None = Field(default=None, ge=1, description="The default of a request's; else the model's own.")
    unknown: Unknown = Field(default="error", description="The default of a request's unknown.")
    seed: Seed | None = Field(default=None, description="The default of a request's seed; else each gets a random one.")

    max_tokens: int = Field(default=4096, ge=1, description="The most tokens in one sample.")
    max_request_tokens: int = Field(default=32768, ge=1, description="The most that one request may write or score.")
    max_batch: int = Field(default=64, ge=1, le=4096, description="The most KV cache slots of each model.")
    memory_mb: int | None = Field(default=None, ge=1, description="The most memory for the whole process, in MiB.")
    cache_mb: int | None = Field(default=None, ge=1, description="The most of it for KV cache slots, in MiB.")
    prefix_reuse: bool = Field(default=True, description="Keep what was computed, for prompts that begin alike.")
    draft: bool = Field(default=True, description="Guess tokens in int8 and check them: the same text, sooner.")


class AppSettings(ModelSettings):
    """The keywords of `letterpress.create_app`."""

    max_body_bytes: int = Field(1 << 20, ge=1, description="The largest request body.")
    max_queue: int = Field(512, ge=1, description="The most requests in progress; another gets 429.")
    request_timeout: float = Field(300, gt=0, description="Seconds until an unfinished request gets 504.")
    read_timeout: float = Field(10, gt=0, description="Seconds for a client to send a whole request.")

    api_key: SecretStr | None = Field(None, description="If set, clients must send Authorization: Bearer KEY.")
    cors_origins: Annotated[list[str], NoDecode] = Field(
        [], description="Origins whose pages may call the service, separated by commas; * for any."
    )

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, origins: Any) -> Any:
        given = origins.split(",") if isinstance(origins, str) else origins
        return [bare for origin in given if (bare := str(origin).strip(" []\"'/").lower())]


class ServerSettings(AppSettings):
    """The keywords of `gpt.serve`."""

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    keep_alive: int = Field(75, ge=1, description="Seconds that an idle connection stays open.")
    shutdown_delay: float = Field(0, ge=0, description="Seconds after SIGTERM in which new work is still taken.")
    shutdown_grace: float = Field(8, ge=0, description="Seconds after that for accepted work to finish.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="info logs each request.")


class Settings(BaseSettings, ServerSettings):
    """The flags of `letterpress serve`. Each is also LETTERPRESS_<NAME> in the environment or in `.env`."""

    model_config = SettingsConfigDict(
        env_prefix="LETTERPRESS_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        allow_inf_nan=False,
    )

    model: Annotated[list[str], NoDecode] = Field(
        [], description="A model folder, a folder of those, a .py file, story, shakespeare (the default) or a hub name."
    )

    @field_validator("model", mode="before")
    @classmethod
    def _split_models(cls, models: Any) -> Any:
        """At commas, unless they are part of a folder's name."""
        given = [models] if isinstance(models, str) else models
        parts = [part for each in given for part in ([each] if os.path.isdir(each) else each.split(","))]  # noqa: PTH112
        return [bare for part in parts if (bare := part.strip())]

    @classmethod
    def read(cls, **flags: Any) -> "Settings":
        """Flags win over the environment, and the environment over `.env`."""
        try:
            given = {name: value for name, value in flags.items() if value is not None}
            return cls(**_literal_api_key() | given)
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            raise LetterpressError(f"--{name.replace('_', '-')} (LETTERPRESS_{name.upper()}): {problem}") from None
        except UnicodeDecodeError:
            raise LetterpressError(".env is not UTF-8; save it as UTF-8") from None


def _literal_api_key() -> dict[str, Any]:
    """Elsewhere in `.env`, ${NAME} stands for a variable. In a key that would silently make it shorter."""
    name = "LETTERPRESS_API_KEY"
    key = None if os.environ.get(name) else dotenv_values(".env", interpolate=False, encoding="utf-8-sig").get(name)
    return {"api_key": key} if key else {}
