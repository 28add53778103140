"""Settings, each read from an environment variable named SVM_ plus its name in capitals."""

import ipaddress
import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import unquote

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from svm_service.limits import RequestLimits, SourceLimits, TableLimits
from svm_service.schemas.options import DEFAULT_TEXT_ENCODER


class Settings(BaseSettings, TableLimits):
    model_config = SettingsConfigDict(env_prefix="SVM_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Path("svm-data")
    database_url: SecretStr | None = None
    storage_url: str | None = Field(None, pattern=r"^(s3://.|file:///)")
    source_url: str | None = Field(None, pattern=r"^(s3://.|file:///|/)")
    api_key: SecretStr | None = None
    read_api_key: SecretStr | None = None
    open: bool = False
    allowed_hosts: str = ""
    worker: bool = True
    demo: bool = False
    root_path: str = Field("", pattern=r"^(/[A-Za-z0-9_.~-]+)*$")
    cors_origins: str = ""
    text_encoder: str = DEFAULT_TEXT_ENCODER
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    max_source_gb: PositiveInt = 1024
    max_source_parts: PositiveInt = 10_000
    max_json_mb: PositiveFloat = 32
    max_json_depth: int = Field(16, ge=4, le=500)
    max_batch_rows: PositiveInt = 100_000
    max_queued_jobs: PositiveInt = 200
    model_cache_mb: PositiveFloat = 512

    job_tries: PositiveInt = 3
    lease_seconds: PositiveFloat = 15
    orphan_seconds: PositiveFloat = 3600
    job_retention_days: PositiveFloat = 90
    feedback_days: PositiveFloat = 30

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        named = r"sqlite:///.|postgres(ql)?(\+\w+)?://([^@]*@)?[^/@]*/[^?]"
        if url and not re.match(named, url.get_secret_value()):
            raise ValueError(
                "give postgresql://USER:PASSWORD@HOST/DATABASE with the database's name, or sqlite:///PATH"
            )
        return url

    @field_validator("root_path", mode="before")
    @classmethod
    def _one_leading_slash(cls, path: str) -> str:
        return f"/{path.strip('/')}".removesuffix("/")

    @model_validator(mode="after")
    def _source_is_apart(self) -> Self:
        """Or `path` could name other teams' uploads, and the service would write among the operator's files."""
        for place in (str(self.data_dir), self.storage_url):
            if self.source_url and place and _location(place).startswith(_location(self.source_url)):
                raise ValueError(
                    "SVM_SOURCE_URL holds the service's own files; name a folder or prefix apart from them"
                )
        return self

    @property
    def allowed_origins(self) -> list[str]:
        return [origin.rstrip("/") for origin in self.cors_origins.lower().replace(",", " ").split()]

    @property
    def request_limits(self) -> RequestLimits:
        return RequestLimits(**self.model_dump(include=set(TableLimits.model_fields)))

    @property
    def source_limits(self) -> SourceLimits:
        limits = self.model_dump(include=set(TableLimits.model_fields))
        return SourceLimits(**limits | {"max_upload_mb": 1024 * self.max_source_gb})

    @property
    def run_dir(self) -> Path:
        """Locks and other state that means nothing after a restart."""
        return self.data_dir / "run"

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        return {
            f"SVM_{name.upper()}": value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self
            if value is not None
        }


def local_folder(url: str) -> Path | None:
    """The folder that a path or a file: URL names, or None for a bucket."""
    if url.startswith("s3://"):
        return None
    return Path(unquote(url.removeprefix("file://")) if url.startswith("file://") else url).resolve()


def _location(url: str) -> str:
    return f"{str(local_folder(url) or url).rstrip('/')}/"


def is_loopback(host: str) -> bool:
    """Of a name or an address."""
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")
