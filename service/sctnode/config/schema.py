"""The whole configuration, and the rules that span its tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from sctnode.config.commissioning import CommissioningSettings
from sctnode.config.dose import DoseSettings
from sctnode.config.fields import (
    Count,
    Gigabytes,
    Location,
    PositiveSeconds,
    Seconds,
    Section,
    TimeZone,
    require_url,
)
from sctnode.config.goals import Goal
from sctnode.config.operations import Alerts, Backups, Retention
from sctnode.config.peers import Archive, Destination, Dicom, Source
from sctnode.config.qa import PhantomRule, QaSettings
from sctnode.config.web import Replanning, Web
from sctnode.imaging.structure_rules import StructureRule

NEEDS_TLS = "tls = true needs a [dicom.tls] table, with certificate, key and trust"


class Scanner(Section):
    """A site's rule that tells a CBCT from a planning CT."""

    makes: Literal["cbct", "planning_ct"] = Field(description='`"cbct"` or `"planning_ct"`.')
    manufacturer: str = Field(default="", description="The start of Manufacturer.")
    model: str = Field(default="", description="The start of ManufacturerModelName.")
    station: str = Field(default="", description="The start of StationName.")

    @model_validator(mode="after")
    def _names_a_scanner(self) -> Self:
        if not (self.manufacturer or self.model or self.station):
            raise ValueError("give at least one of manufacturer, model and station")
        return self


class Limits(Section):
    """How long each wait may last, and how full the disk may get."""

    planning_ct_age_days: Count = Field(
        default=90,
        description="A planning CT or plan that nothing names holds the job if it is this much older than the CBCT.",
    )
    missing_slices_s: Seconds = Field(
        default=600,
        description="The wait for missing slices, from the last image. Then a CBCT fails, and a planning CT holds the"
        " job.",
    )
    planning_ct_s: Seconds = Field(
        default=3600, description="The wait for a planning CT, from the CBCT's last image. Then the job is held."
    )
    archive_s: Seconds = Field(
        default=300,
        description="The wait for an archive's first answer. Then the job is held, unless a REG or its plan names its"
        " planning CT.",
    )
    queued_s: PositiveSeconds = Field(
        default=6 * 3600, description="The wait while no worker takes any job. Then it fails."
    )
    old_cbcts: Count = Field(
        default=5,
        description="If more CBCTs than this come within 15 minutes that are over a day old, they wait for a person.",
    )
    conversion_s: PositiveSeconds = Field(
        default=900,
        description="The limit on one conversion. Then its worker is restarted, and the job is queued again.",
    )
    conversion_attempts: Count = Field(
        default=3, description="The job fails after this many conversions that ran out of time or lost their worker."
    )
    sending_s: PositiveSeconds = Field(
        default=4 * 24 * 3600, description="How long a destination is tried. Then the job fails."
    )
    lease_s: Annotated[Seconds, Field(ge=1)] = Field(
        default=30, description="A worker that is silent for this long loses its job to another."
    )
    min_free_gb: Gigabytes = Field(
        default=2,
        description="With less free in `data_dir`, objects are refused for now; with under a quarter of it, no "
        "conversion starts. At most a tenth of the disk.",
    )


class Config(Section):
    data_dir: Location = Field(
        default=Path("data"), validate_default=True, description="Received objects, results and the embedded database."
    )
    database_url: SecretStr | None = Field(
        default=None,
        description="`postgresql+psycopg://USER:PASSWORD@HOST:PORT/DATABASE`, with any of libpq's options after a "
        "`?`. PgBouncer may stand between. Unset, SQLite in `data_dir`.",
    )
    broker_url: SecretStr | None = Field(
        default=None, description="`redis://HOST:PORT/0`, or `rediss://` for TLS. Unset, files in `data_dir`."
    )
    api_token: SecretStr | None = Field(
        default=None, description="A bearer token for the API, with a viewer's rights. Accounts have their own tokens."
    )
    model: Location | None = Field(
        default=None, description="The bundle that converts where no model is activated. Unset, the starter model."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description='`"cpu"`, `"cuda"`, or `"auto"`. With `"cuda"` and no GPU, a worker does not start.'
    )
    log_format: Literal["text", "json"] = Field(default="text", description='Or `"json"`, for one object a line.')
    time_zone: TimeZone | None = Field(
        default=None, description="The zone of the scanners' clocks, such as Europe/Berlin. By default the machine's."
    )
    dicom: Dicom = Field(default=Dicom(), description="The node's DICOM address.")
    web: Web = Field(default=Web(), description="The status page and the API.")
    replanning: Replanning = Field(
        default=Replanning(),
        description="A fraction that has changed by more than this since planning, either way, is marked. The "
        "defaults are placeholders for the clinic's own.",
    )
    limits: Limits = Field(default=Limits(), description="How long each wait may last, and how full the disk may get.")
    retention: Retention = Field(
        default=Retention(), description="Without `keep_days` or `free_gb`, nothing is removed."
    )
    backups: Backups = Field(default=Backups(), description="The node reminds of backups until they are declined.")
    alerts: Alerts = Field(default=Alerts(), description="Without `mail` or `webhook_url`, no alert is sent.")
    dose: DoseSettings = Field(
        default=DoseSettings(),
        description="The dose of the day. The thresholds' defaults are placeholders for the clinic's own.",
    )
    commissioning: CommissioningSettings = Field(
        default=CommissioningSettings(), description="What a report must show before a model is used on patients."
    )
    qa: QaSettings = Field(default=QaSettings(), description="The tolerances of routine QA.")
    sources: tuple[Source, ...] = Field(
        default=(), description="Only these may connect. Each may send any kind of object."
    )
    destinations: tuple[Destination, ...] = Field(
        default=(),
        description="The planning systems. A job's files are written once, so a change applies to later conversions, "
        "except that a retry leaves out a companion that was taken out.",
    )
    archives: tuple[Archive, ...] = Field(
        default=(),
        description="The node asks these for what a job lacks. Each is also a source, with its `host` and `tls`, "
        "unless `[[sources]]` has its AE title.",
    )
    scanners: tuple[Scanner, ...] = Field(
        default=(),
        description="Rules that tell a CBCT from a planning CT, ahead of the built-in ones. The first that fits "
        "decides, whatever the case. Each needs at least one text.",
    )
    phantoms: tuple[PhantomRule, ...] = Field(
        default=(),
        description="Rules that mark a CBCT as a Catphan's, to be analysed and sent nowhere. A rule fits if all of its "
        "texts do, whatever the case. In each, `*` is any text.",
    )
    structures: tuple[StructureRule, ...] = Field(
        default=(),
        description="Rules for today's contours, ahead of the built-in ones. The first that fits decides, whatever "
        'the case. Each has an `action` (`"deform"`, `"rigid"` or `"omit"`), and a `type` such as '
        '`"PTV"`, a `name` in which `*` is any text, or both.',
    )
    goals: tuple[Goal, ...] = Field(
        default=(),
        description="The clinic's goals for the dose of a whole course. Each that fits a structure counts. A target "
        "without a lower limit of its own gets one from the plan's prescription.",
    )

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
    def _sources_on_a_network_are_tied(self) -> Self:
        untied = [source.ae_title for source in self.sources if not (source.host or source.tls or source.any_host)]
        if untied and not self.dicom.on_loopback:
            raise ValueError(
                f"dicom.host lets other machines connect, and any of them could call itself {untied[0]!r}. "
                "Give each of the [[sources]] its host, or tls = true, or else any_host = true"
            )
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


def _require_distinct(table: str, key: str, values: Sequence[str]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"two [[{table}]] have the {key} {value!r}")


def _require_scheme(key: str, url: SecretStr | None, schemes: tuple[str, ...]) -> None:
    if url is not None:
        require_url(key, url.get_secret_value(), schemes)
