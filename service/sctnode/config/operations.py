"""The `[retention]`, `[backups]` and `[alerts]` tables."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from sctnode.config.fields import Count, Gigabytes, Host, Port, PositiveSeconds, Section, require_url

Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9._%+'=-]+@[A-Za-z0-9.-]+$")]
WEB_SCHEMES = ("https://", "http://")


class Retention(Section):
    """When patients are removed. By default they never are, since the node may hold the only copy."""

    keep_days: Count | None = Field(
        default=None, description="Remove a patient this long after their last object or job."
    )
    free_gb: Gigabytes | None = Field(
        default=None,
        description="With less free, remove patients sooner, the longest idle first. Set it above `low_disk_gb`.",
    )
    treatment_days: Count = Field(
        default=90, description="A patient always stays for this long after their last object or job."
    )
    compress: bool = Field(
        default=True, description="Compress each CBCT and its series without loss, once it is sent or held."
    )

    @model_validator(mode="after")
    def _outlasts_a_treatment(self) -> Self:
        if self.keep_days and self.keep_days < self.treatment_days:
            raise ValueError(f"keep_days must be at least treatment_days, which is {self.treatment_days}")
        return self


class Backups(Section):
    max_age_days: Count = Field(
        default=2, description="The status page, `doctor` and an alert tell of an older backup."
    )
    declined: bool = Field(default=False, description="The site makes no backups with `sctnode backup`.")


class Mail(Section):
    host: Host = Field(description="The SMTP server.")
    port: Port = Field(default=587, description="Its port.")
    security: Literal["starttls", "tls", "none"] = Field(
        default="starttls",
        description='Or `"tls"` or `"none"`. The system or `SSL_CERT_FILE` must trust the server\'s certificate.',
    )
    sender: Address = Field(description="An address.")
    to: Annotated[tuple[Address, ...], Field(min_length=1)] = Field(description="A list of addresses.")
    user: str = Field(default="", description="The login, if the server wants one.")
    password: SecretStr | None = Field(default=None, description="Its password.")

    @model_validator(mode="after")
    def _login_is_whole_and_encrypted(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("give both user and password, or neither")
        if self.password and self.security == "none":
            raise ValueError('a password needs security = "starttls" or "tls"')
        if self.password and not (self.user + self.password.get_secret_value()).isascii():
            raise ValueError("user and password must be ASCII")
        return self


def _page_url(url: str) -> str:
    require_url("page_url", url, WEB_SCHEMES)
    return url.rstrip("/")


class Alerts(Section):
    mail: Mail | None = Field(default=None, description="Alerts by mail.")
    webhook_url: SecretStr | None = Field(default=None, description="Where to POST alerts.")
    webhook_token: SecretStr | None = Field(default=None, description="A bearer token for that.")
    page_url: Annotated[str, AfterValidator(_page_url)] | None = Field(
        default=None, description="The status page's address as readers reach it, for links to jobs."
    )
    stuck_s: PositiveSeconds = Field(
        default=1800, description="A job is stuck after this long in one state that needs no person."
    )
    declined: bool = Field(default=False, description="The site wants no alerts, so nothing reminds it of their lack.")
    low_disk_gb: Gigabytes = Field(
        default=10, description="The disk is low with less than this left before objects are refused."
    )

    @model_validator(mode="after")
    def _webhook_can_be_called(self) -> Self:
        """Reject what the HTTP library would refuse later, in a message that quotes the secret."""
        url, token = (each.get_secret_value() if each else "" for each in (self.webhook_url, self.webhook_token))
        if url:
            require_url("webhook_url", url, WEB_SCHEMES)
        if "@" in url.partition("//")[2].partition("/")[0]:
            raise ValueError("webhook_url cannot hold a login; give webhook_token")
        if not all("!" <= letter <= "~" for letter in url + token):
            raise ValueError("webhook_url and webhook_token must be ASCII, without spaces")
        return self
