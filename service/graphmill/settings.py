"""Settings of the API and the workers, from flags or `GRAPHMILL_*` variables."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, IPvAnyNetwork, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from graphmill.engine.errors import GraphmillError
from graphmill.engine.job import Limits
from graphmill.engine.spec.target import Tag


class SettingsError(GraphmillError):
    """The service cannot start as it is set up."""

    code = "invalid_settings"


def _words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _comma_separated(value: object) -> object:
    return _words(value.lower() if isinstance(value, str) else value)


class ServiceSettings(BaseSettings):
    """docs/operations.md describes each."""

    model_config = SettingsConfigDict(env_prefix="GRAPHMILL_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("graphmill-data")
    database_url: str | None = None
    blob_url: str | None = None

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    allow_anonymous: bool = False
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_comma_separated)] = []
    operator_project: str | None = None
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_comma_separated)] = []
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    workers: int = Field(default=min(os.cpu_count() or 1, 4), ge=0)
    tags: Annotated[list[Tag], NoDecode, BeforeValidator(_words)] = []
    poll_s: PositiveFloat = 1
    worker_timeout_s: PositiveFloat = 15
    drain_s: int = Field(default=60, ge=0)
    s3_retry_s: float = Field(default=60, ge=0)
    storage_retry_s: PositiveFloat = 300

    job_timeout_s: PositiveFloat = 3600
    job_memory_mb: PositiveInt | None = None
    worker_memory_mb: PositiveInt | None = None
    max_upload_bytes: ByteSize = ByteSize(16 * 2**30)
    max_queued_jobs: PositiveInt = 10_000
    max_waiting_requests: PositiveInt | None = None
    max_nodes: PositiveInt = Limits.nodes
    max_nesting: PositiveInt = Limits.nesting
    max_tensor_bytes: ByteSize = ByteSize(Limits.tensor_bytes)
    max_sample_bytes: ByteSize = ByteSize(Limits.sample_bytes)

    @property
    def limits(self) -> Limits:
        return Limits(
            nodes=self.max_nodes,
            nesting=self.max_nesting,
            tensor_bytes=int(self.max_tensor_bytes),
            sample_bytes=int(self.max_sample_bytes),
        )

    def result_version(self, engine_version: str) -> str:
        """Returns the version under which results are cached.

        The other limits can only fail a job. The limit on samples can change a verdict, so it is part of the version.
        """
        is_default = self.max_sample_bytes == Limits.sample_bytes
        return engine_version if is_default else f"{engine_version}+samples{int(self.max_sample_bytes)}"


def load_settings(**flags: Any) -> ServiceSettings:
    """The environment's settings, overridden by the flags that were given."""
    try:
        return ServiceSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"GRAPHMILL_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise SettingsError("; ".join(faults)) from None
