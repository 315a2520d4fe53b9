"""The node's DICOM address, and the systems that it talks to."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sctnode.config.fields import AETitle, Count, Host, Location, Name, Port, PositiveSeconds, Seconds, Section
from sctnode.dicom.profiles import DEFAULT_DESCRIPTION, Companion, Equipment, Profile


class Tls(Section):
    """PEM files: who the node is, and whose certificates it believes."""

    certificate: Location = Field(description="The node's certificate, with its chain.")
    key: Location = Field(description="Its key, without a passphrase.")
    trust: Location = Field(description="The authorities that the node believes, or the peers' own certificates.")


class Dicom(Section):
    host: Host = Field(
        default="127.0.0.1", description='The address to listen on. `"0.0.0.0"` lets other machines connect.'
    )
    port: Port = Field(default=11112, description="The port without TLS.")
    ae_title: AETitle = Field(default="SCTNODE", description="What senders must call, and what the node calls itself.")
    timeout_s: PositiveSeconds = Field(
        default=60, description="An association that is silent for this long is dropped, in either direction."
    )
    max_associations: Annotated[Count, Field(le=200)] = Field(
        default=32, description="Incoming at once, up to 200. Past it, each source can still open up to 4."
    )
    max_object_mb: Count = Field(default=1000, description="The largest object that is stored.")
    tls: Tls | None = Field(default=None, description="PEM files, which turn on DICOM over TLS.")
    tls_port: Port = Field(default=2762, description="The port with TLS.")

    @property
    def on_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class Source(Section):
    """A system that may store objects at the node."""

    ae_title: AETitle = Field(description="Its calling AE title. Case matters.")
    host: Host | None = Field(default=None, description="The only machine from which that title is accepted.")
    any_host: bool = Field(
        default=False,
        description="Accept it from anywhere. Unless the node listens on loopback, a source needs this, `host` or "
        "`tls`.",
    )
    quiet_s: Seconds = Field(
        default=3,
        description="A series that no REG or RTSTRUCT lists is complete after this much silence. Raise it for a "
        "sender that pauses between associations.",
    )
    reg_wait_s: Seconds | None = Field(
        default=None,
        description="How long a CBCT waits for the REG of its online match. Unset, 600, or 0 for an Elekta CBCT.",
    )
    commitment: bool = Field(
        default=False,
        description="Offer it Storage Commitment. It may then delete its copy, and the node gives nothing back over "
        "DICOM.",
    )
    commitment_port: Port | None = Field(
        default=None,
        description="Offer Storage Commitment, and report to this port instead of on the source's own association.",
    )
    tls: bool = Field(default=False, description="Accept it only on `tls_port`, with a certificate in its name.")
    certificate_name: Host | None = Field(
        default=None, description="The name or address in its certificate, if that is not `host`."
    )

    @property
    def gets_commitment(self) -> bool:
        return self.commitment or self.commitment_port is not None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.host and self.any_host:
            raise ValueError("give host or any_host, not both")
        if self.commitment_port and not self.commitment and "commitment" in self.model_fields_set:
            raise ValueError("commitment_port turns Storage Commitment on, so it cannot go with commitment = false")
        return self

    @model_validator(mode="after")
    def _certificate_is_named(self) -> Self:
        if self.tls and not (self.certificate_name or self.host):
            raise ValueError("with tls, give certificate_name or host; else any trusted machine could use this title")
        _require_tls(self)
        return self


class Peer(Section):
    """A system that the node calls."""

    name: Name = Field(description="What the node calls it in jobs and logs.")
    ae_title: AETitle = Field(description="Its AE title.")
    host: Host = Field(description="Its host name or address.")
    port: Port = Field(description="Its DICOM port.")
    tls: Tls | None = Field(
        default=None,
        description="`true` to call it over TLS with the files of `[dicom.tls]`, or such a table of its own.",
    )
    certificate_name: Host | None = Field(
        default=None, description="The name or address in its certificate, if that is not `host`."
    )

    @property
    def address(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"

    @model_validator(mode="after")
    def _certificate_is_checked(self) -> Self:
        _require_tls(self)
        return self


class Archive(Peer):
    """A system that answers C-FIND and C-MOVE."""

    poll_s: Seconds = Field(default=0, description="The pause between searches for new CBCTs. 0 is never.")
    poll_days: Count = Field(
        default=2,
        description="A poll takes the series of this many days, today included, and of one more for time zones.",
    )
    relational: bool = Field(
        default=False,
        description="Poll with one query, where the archive allows it. Otherwise the node asks for each study of the "
        "last `planning_ct_age_days`, and misses a CBCT in an older one.",
    )

    @property
    def as_source(self) -> Source:
        return Source(
            ae_title=self.ae_title, host=self.host, tls=bool(self.tls), certificate_name=self.certificate_name
        )


class Destination(Peer):
    """A planning system, and the series as it wants them."""

    sources: Annotated[tuple[AETitle, ...], Field(min_length=1)] | None = Field(
        default=None,
        description="The AE titles whose CBCTs it gets. Unset, all. A polled CBCT's source is the archive.",
    )
    accept_uncommissioned: bool = Field(
        default=False,
        description="For a test system: take uncommissioned series without approval. A job is held unless each of its"
        " destinations has this.",
    )
    echo_s: Seconds = Field(default=60, description="The pause between tests with C-ECHO. 0 is never.")
    equipment: Equipment = Field(
        default=Equipment(),
        description="The attributes by which it may pick its density curve, in place of the planning CT's: "
        "`manufacturer`, `model_name`, `station_name`, `institution_name`, `device_serial_number`, "
        "`software_versions`, `protocol_name`, `convolution_kernel` and `kvp`. ASCII only.",
    )
    hu_range: tuple[int, int] | None = Field(default=None, description="Clip to these values, such as `[-1000, 3071]`.")
    description: str = Field(
        default=DEFAULT_DESCRIPTION,
        description="The SeriesDescription, at most 52 ASCII characters once filled in. `NONCLINICAL` and a later "
        "version's number are always added.",
    )
    companions: tuple[Companion | Literal["dose"], ...] = Field(
        default=(),
        description='What follows the slices: any of `"contours"`, `"deformation"`, `"rtstruct"`, `"reg"` and `"sr"`. '
        'With `"dose"`, the dose of the day and the sum so far come later, as RTDOSE.',
    )

    @property
    def profile(self) -> Profile:
        return Profile(
            self.equipment,
            self.hu_range,
            self.description,
            frozenset(each for each in self.companions if each != "dose"),
        )

    @property
    def form(self) -> str:
        """The settings that shape its objects, as text. Equal for two destinations that want the same."""
        return repr((self.equipment, self.hu_range, self.description, sorted(self.profile.companions)))

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        _ = self.profile
        return self


def _require_tls(party: Source | Peer) -> None:
    if party.certificate_name and not party.tls:
        raise ValueError("certificate_name needs tls = true")
