"""Telling people, by mail and by web hook."""

import json
import logging
import smtplib
import ssl
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from http.client import HTTPException
from urllib import request

from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.operations.conditions import Alert

log = logging.getLogger(__name__)

TIMEOUT_S = 20

Send = Callable[[Sequence[Alert]], None]


def channels(config: Config) -> dict[str, Send]:
    """The configured channels, by name.

    Each returns once the other end has taken the alerts, or raises SctnodeError.
    """
    known = ("mail", config.alerts.mail, _mail), ("webhook", config.alerts.webhook_url, _post)
    return {name: partial(send, config) for name, configured, send in known if configured}


def _mail(config: Config, alerts: Sequence[Alert]) -> None:
    mail, message = config.alerts.mail, EmailMessage()
    assert mail is not None
    more = f" (and {len(alerts) - 1} more)" if len(alerts) > 1 else ""
    headline = " ".join(alerts[0].text.partition(". ")[0].rstrip(".").split())
    message["Subject"] = f"[{config.dicom.ae_title}] {headline}{more}"
    message["From"], message["To"], message["Date"] = mail.sender, ", ".join(mail.to), formatdate(localtime=True)
    message["Message-ID"], message["Auto-Submitted"] = (
        make_msgid(domain=mail.sender.partition("@")[2]),
        "auto-generated",
    )
    message.set_content(f"{_lines(config, alerts)}\n\nsctnode's runbook says what to do about each.\n")
    try:
        secured = ssl.create_default_context()
        connect = partial(smtplib.SMTP_SSL, context=secured) if mail.security == "tls" else smtplib.SMTP
        server = connect(mail.host, mail.port, timeout=TIMEOUT_S)
        try:
            if mail.security == "starttls":
                server.starttls(context=secured)
            if mail.password:
                server.login(mail.user, mail.password.get_secret_value())
            if refused := server.send_message(message):
                log.warning("The mail server refused the recipients %s", ", ".join(refused))
        finally:
            server.close()  # not QUIT, whose failure would have the mail sent again
    except smtplib.SMTPResponseException as error:
        raise SctnodeError(f"The mail server refused with code {error.smtp_code}. Check [alerts.mail].") from None
    except OSError as error:
        raise SctnodeError(f"The mail was not sent ({error}). Check [alerts.mail].") from None


def _post(config: Config, alerts: Sequence[Alert]) -> None:
    url, token = config.alerts.webhook_url, config.alerts.webhook_token
    assert url is not None
    listed = [
        {"id": each.key, "kind": each.kind, "job_id": each.job_id, "text": each.text, "url": _link(config, each)}
        for each in alerts
    ]
    body = {"node": config.dicom.ae_title, "text": _lines(config, alerts), "alerts": listed}
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
    )
    # Without the handler of redirects, which would turn the POST into a GET and call that a success.
    opener = request.OpenerDirector()
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
        opener.add_handler(handler)
    try:
        post = request.Request(url.get_secret_value(), json.dumps(body).encode(), headers)
        with opener.open(post, timeout=TIMEOUT_S) as answer:
            status = answer.status
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", None) or type(error).__name__
        raise SctnodeError(f"The web hook cannot be reached ({cause}). Check webhook_url.") from None
    if status // 100 != 2:
        raise SctnodeError(f"The web hook answered with status {status}. Check webhook_url and webhook_token.")


def _lines(config: Config, alerts: Sequence[Alert]) -> str:
    return "\n".join(f"{each.kind}: {each.text} {_link(config, each) or ''}".rstrip() for each in alerts)


def _link(config: Config, alert: Alert) -> str | None:
    page = config.alerts.page_url
    return page and (f"{page}/jobs/{alert.job_id}" if alert.job_id else f"{page}/")
