"""Every configuration key, with its default and its rule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from sctnode.config.fields import AETitle, Count, Folder, Host, Name, Port, PositiveSeconds, Seconds, Section


class Dicom(Section):
    host: Host = "127.0.0.1"
    port: Port = 11112
    ae_title: AETitle = "SCTNODE"
    timeout_s: PositiveSeconds = 60
    max_associations: Count = 32


class Web(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080


class Source(Section):
    """A system that may store objects at the node."""

    ae_title: AETitle
    host: Host | None = None
    quiet_s: Seconds = 3
    reg_wait_s: Seconds | None = None


class Destination(Section):
    """A planning system that receives every synthetic CT."""

    name: Name
    ae_title: AETitle
    host: Host
    port: Port
    accept_uncommissioned: bool = False
    echo_s: Seconds = 60


class Limits(Section):
    """How long each wait may last."""

    planning_ct_age_days: Count = 90
    missing_slices_s: Seconds = 600
    planning_ct_s: Seconds = 3600
    queued_s: PositiveSeconds = 6 * 3600
    conversion_s: PositiveSeconds = 900
    conversion_attempts: Count = 3
    sending_s: PositiveSeconds = 4 * 24 * 3600
    lease_s: Annotated[Seconds, Field(ge=1)] = 30


class Config(Section):
    data_dir: Folder = Path("data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    api_token: SecretStr | None = None
    model: Folder | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cbct_models: tuple[Name, ...] = ()
    planning_ct_models: tuple[Name, ...] = ()
    dicom: Dicom = Dicom()
    web: Web = Web()
    limits: Limits = Limits()
    sources: tuple[Source, ...] = ()
    destinations: tuple[Destination, ...] = ()

    @model_validator(mode="after")
    def _peers_are_distinct(self) -> Self:
        _require_distinct("sources", "ae_title", [source.ae_title for source in self.sources])
        _require_distinct("destinations", "name", [destination.name for destination in self.destinations])
        return self

    @model_validator(mode="after")
    def _urls_are_supported(self) -> Self:
        _require_scheme("database_url", self.database_url, ("postgresql+psycopg://", "postgresql://"))
        _require_scheme("broker_url", self.broker_url, ("redis://", "rediss://"))
        return self

    def source(self, ae_title: str) -> Source | None:
        return next((source for source in self.sources if source.ae_title == ae_title), None)

    def destination(self, name: str) -> Destination | None:
        return next((destination for destination in self.destinations if destination.name == name), None)


def _require_distinct(table: str, key: str, values: Sequence[str]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"two [[{table}]] have the {key} {value!r}")


def _require_scheme(key: str, url: SecretStr | None, schemes: tuple[str, ...]) -> None:
    if url is not None and not url.get_secret_value().startswith(schemes):
        raise ValueError(f"{key} must start with {schemes[0]}; leave it out for the embedded default")
