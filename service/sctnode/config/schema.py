"""Every configuration key, with its default and its rule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from sctnode.config.dose import DoseSettings
from sctnode.config.fields import (
    AETitle,
    Count,
    Gigabytes,
    Host,
    Location,
    Name,
    Port,
    PositiveSeconds,
    Seconds,
    Section,
    TimeZone,
    require_url,
)
from sctnode.config.operations import Alerts, Retention
from sctnode.config.web import Replanning, Web
from sctnode.dicom.profiles import DEFAULT_DESCRIPTION, Companion, Equipment, Profile
from sctnode.imaging.structure_rules import StructureRule

NEEDS_TLS = "tls = true needs a [dicom.tls] table, with certificate, key and trust"


class Tls(Section):
    """PEM files: who the node is, and whose certificates it believes."""

    certificate: Location
    key: Location
    trust: Location


class Dicom(Section):
    host: Host = "127.0.0.1"
    port: Port = 11112
    ae_title: AETitle = "SCTNODE"
    timeout_s: PositiveSeconds = 60
    max_associations: Annotated[Count, Field(le=200)] = 32
    max_object_mb: Count = 1000
    tls: Tls | None = None
    tls_port: Port = 2762


class Source(Section):
    """A system that may store objects at the node."""

    ae_title: AETitle
    host: Host | None = None
    quiet_s: Seconds = 3
    reg_wait_s: Seconds | None = None
    commitment_port: Port | None = None
    tls: bool = False
    certificate_name: Host | None = None

    @model_validator(mode="after")
    def _certificate_is_named(self) -> Self:
        if self.tls and not (self.certificate_name or self.host):
            raise ValueError("with tls, give certificate_name or host; else any trusted machine could use this title")
        _require_tls(self)
        return self


class Peer(Section):
    """A system that the node calls."""

    name: Name
    ae_title: AETitle
    host: Host
    port: Port
    tls: Tls | None = None  # the file says true, which stands for [dicom.tls]
    certificate_name: Host | None = None

    @model_validator(mode="after")
    def _certificate_is_checked(self) -> Self:
        _require_tls(self)
        return self


class Archive(Peer):
    """A system that answers C-FIND and C-MOVE."""

    poll_s: Seconds = 0
    poll_days: Count = 2
    relational: bool = False

    @property
    def as_source(self) -> Source:
        return Source(
            ae_title=self.ae_title, host=self.host, tls=bool(self.tls), certificate_name=self.certificate_name
        )


class Scanner(Section):
    """A site's rule that tells a CBCT from a planning CT."""

    makes: Literal["cbct", "planning_ct"]
    manufacturer: str = ""
    model: str = ""
    station: str = ""

    @model_validator(mode="after")
    def _names_a_scanner(self) -> Self:
        if not (self.manufacturer or self.model or self.station):
            raise ValueError("give at least one of manufacturer, model and station")
        return self


class Destination(Peer):
    """A planning system, and the series as it wants them."""

    sources: Annotated[tuple[AETitle, ...], Field(min_length=1)] | None = None
    accept_uncommissioned: bool = False
    echo_s: Seconds = 60
    equipment: Equipment = Equipment()
    hu_range: tuple[int, int] | None = None
    description: str = DEFAULT_DESCRIPTION
    companions: tuple[Companion, ...] = ()

    @property
    def profile(self) -> Profile:
        return Profile(self.equipment, self.hu_range, self.description, frozenset(self.companions))

    @property
    def form(self) -> str:
        """The settings that shape its objects, as text. Equal for two destinations that want the same."""
        return repr((self.equipment, self.hu_range, self.description, sorted(set(self.companions))))

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        _ = self.profile
        return self


class Limits(Section):
    """How long each wait may last, and how full the disk may get."""

    planning_ct_age_days: Count = 90
    missing_slices_s: Seconds = 600
    planning_ct_s: Seconds = 3600
    archive_s: Seconds = 300
    queued_s: PositiveSeconds = 6 * 3600
    conversion_s: PositiveSeconds = 900
    conversion_attempts: Count = 3
    sending_s: PositiveSeconds = 4 * 24 * 3600
    lease_s: Annotated[Seconds, Field(ge=1)] = 30
    min_free_gb: Gigabytes = 2


class Config(Section):
    data_dir: Location = Field(default=Path("data"), validate_default=True)
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    api_token: SecretStr | None = None
    model: Location | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    log_format: Literal["text", "json"] = "text"
    time_zone: TimeZone | None = Field(
        default=None, description="The zone of the scanners' clocks, such as Europe/Berlin. By default the machine's."
    )
    dicom: Dicom = Dicom()
    web: Web = Web()
    replanning: Replanning = Replanning()
    limits: Limits = Limits()
    retention: Retention = Retention()
    alerts: Alerts = Alerts()
    dose: DoseSettings = DoseSettings()
    sources: tuple[Source, ...] = ()
    destinations: tuple[Destination, ...] = ()
    archives: tuple[Archive, ...] = ()
    scanners: tuple[Scanner, ...] = ()
    structures: tuple[StructureRule, ...] = ()

    @field_validator("destinations", "archives", mode="before")
    @classmethod
    def _lend_tls(cls, peers: object, info: ValidationInfo) -> object:
        """Give each peer the node's TLS files, so that it holds all that it takes to call it."""

        def lent(peer: object) -> object:
            if not (isinstance(peer, dict) and isinstance(peer.get("tls"), bool)):
                return peer
            if not (peer["tls"] and "dicom" in info.data):  # a faulty [dicom] has its own message
                return peer | {"tls": None}
            if info.data["dicom"].tls is None:
                raise ValueError(NEEDS_TLS)
            return peer | {"tls": info.data["dicom"].tls}

        return [lent(peer) for peer in peers] if isinstance(peers, list) else peers

    @model_validator(mode="after")
    def _tls_is_set_up(self) -> Self:
        if self.dicom.tls is None and any(source.tls for source in self.sources):
            raise ValueError(NEEDS_TLS)
        if self.dicom.tls and self.dicom.tls_port == self.dicom.port:
            raise ValueError("dicom.tls_port must differ from dicom.port")
        return self

    @model_validator(mode="after")
    def _peers_are_distinct(self) -> Self:
        _require_distinct("sources", "ae_title", [source.ae_title for source in self.sources])
        _require_distinct("destinations", "name", [destination.name for destination in self.destinations])
        _require_distinct("archives", "name", [archive.name for archive in self.archives])
        return self

    @model_validator(mode="after")
    def _routes_name_sources(self) -> Self:
        for to in self.destinations:
            if unknown := [ae_title for ae_title in to.sources or () if not self.source(ae_title)]:
                raise ValueError(f"the destination {to.name!r} names {unknown[0]!r}, which is no source's ae_title")
        return self

    @model_validator(mode="after")
    def _urls_are_supported(self) -> Self:
        _require_scheme("database_url", self.database_url, ("postgresql+psycopg://", "postgresql://"))
        _require_scheme("broker_url", self.broker_url, ("redis://", "rediss://"))
        return self

    def source(self, ae_title: str) -> Source | None:
        """The source with that AE title. An archive is a source too, since it stores what the node retrieves."""
        archives = (archive.as_source for archive in self.archives)
        return next((source for source in (*self.sources, *archives) if source.ae_title == ae_title), None)

    def destinations_for(self, source: str) -> list[Destination]:
        return [to for to in self.destinations if to.sources is None or source in to.sources]

    def destination(self, name: str) -> Destination | None:
        return next((destination for destination in self.destinations if destination.name == name), None)


def _require_tls(party: Source | Peer) -> None:
    if party.certificate_name and not party.tls:
        raise ValueError("certificate_name needs tls = true")


def _require_distinct(table: str, key: str, values: Sequence[str]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"two [[{table}]] have the {key} {value!r}")


def _require_scheme(key: str, url: SecretStr | None, schemes: tuple[str, ...]) -> None:
    if url is not None:
        require_url(key, url.get_secret_value(), schemes)
