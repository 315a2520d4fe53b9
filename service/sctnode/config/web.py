"""The `[web]` and `[replanning]` tables."""

from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from sctnode.config.fields import Count, Host, Location, Port, Section

Threshold = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class Web(Section):
    host: Host = Field(
        default="127.0.0.1", description="The address to listen on. Turn on HTTPS before opening it to a network."
    )
    port: Port = Field(default=8080, description="The port.")
    tls_certificate: Location | None = Field(
        default=None, description="A PEM file. With it the port speaks HTTPS only."
    )
    tls_key: Location | None = Field(default=None, description="Its key, unless that file holds it.")
    trusted_proxies: tuple[IPvAnyNetwork, ...] = Field(
        default=(ip_network("127.0.0.1"), ip_network("::1")),
        description="Addresses or networks whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.",
    )
    max_upload_mb: Count = Field(default=2000, description="Of one upload, and of what its ZIP files hold.")

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs a tls_certificate")
        return self

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_certificate else 'http'}://{host}:{self.port}/"


class Replanning(Section):
    """The changes since planning, either way, beyond which a fraction is marked."""

    body_volume_percent: Threshold = Field(default=5, description="Of the body inside the field of view.")
    path_length_mm: Threshold = Field(default=5, description="Water-equivalent, from any gantry angle to any target.")
