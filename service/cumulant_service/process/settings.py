"""What an operator can set. Each field is also the environment variable `CUMULANT_<FIELD>`."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from cumulant.solving import machine

MB = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CUMULANT_", env_ignore_empty=True, hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("cumulant-data")
    database_url: SecretStr | None = None
    root_path: str = ""
    allowed_hosts: str = ""
    api_keys: SecretStr = SecretStr("")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    workers: int = Field(default_factory=machine.cores, ge=1, le=1024)
    memory_mb: float = Field(default_factory=lambda: 0.75 * machine.memory() / MB, ge=128)
    run_jobs: bool = True
    precompile: bool = True

    max_body_mb: float = Field(1024, gt=0)
    max_seconds: float = Field(7 * 86400, gt=0)
    max_queued_jobs: int = Field(1000, ge=1)
    max_streams: int = Field(512, ge=1)
    max_stored_mb: float = Field(100 * 1024, gt=0)
    job_retention_hours: float = Field(7 * 24, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _without_a_services_address(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Kubernetes sets CUMULANT_PORT to `tcp://...` in every pod beside a Service named cumulant."""
        return {name: value for name, value in given.items() if name != "port" or "://" not in str(value)}

    @field_validator("root_path")
    @classmethod
    def _one_leading_slash(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * MB)

    @property
    def store_url(self) -> str:
        if self.database_url is None:
            return f"sqlite:///{quote(str(self.data_dir.resolve() / 'cumulant.sqlite'))}"
        return self.database_url.get_secret_value()


class CannotStart(Exception):
    """The message tells the operator what to change."""
