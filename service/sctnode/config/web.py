"""The `[web]` and `[replanning]` tables."""

from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from sctnode.config.fields import Count, Host, Location, Port, Section

Threshold = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class Web(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
    tls_certificate: Location | None = None
    tls_key: Location | None = None
    # Whose X-Forwarded-For and X-Forwarded-Proto are believed.
    trusted_proxies: tuple[IPvAnyNetwork, ...] = (ip_network("127.0.0.1"), ip_network("::1"))
    max_upload_mb: Count = 2000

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

    body_volume_percent: Threshold = 5
    path_length_mm: Threshold = 5
