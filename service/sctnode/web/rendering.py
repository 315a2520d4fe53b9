"""From a view to HTML. Jinja escapes everything, and no template marks anything as safe."""

from datetime import datetime
from functools import cache
from urllib.parse import quote, unquote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from sctnode.accounts.users import MIN_PASSWORD_LENGTH
from sctnode.clock import in_words, utc_now
from sctnode.dose.records import NO_SUBSTITUTE
from sctnode.web.charts import sparkline
from sctnode.web.views.wording import amount, day, figure_in_words, local_time, person_name

PAGE_ADDRESS = r"(?:(?:/[a-z0-9]+)+|/)(?:\?\S*)?"  # no address that fits it leads to another host
_CONFIRMATION = "sctnode_confirmation"


def render(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    def link(path: str = request.url.path, **changes: object) -> str:
        """The address of this page with some filters changed. It leads to the first page unless told otherwise."""
        query = {key: value for key, value in {**request.query_params, "page": None, **changes}.items() if value}
        return f"{path}?{urlencode(query)}" if query else path

    shared = {
        "visitor": getattr(request.state, "visitor", None),
        "config": request.app.state.context.config,
        "path": request.url.path,
        "link": link,
        "confirmation": unquote(request.cookies.get(_CONFIRMATION, "")),
    }
    page = HTMLResponse(_templates().get_template(f"{template}.html").render(shared | values), status)
    if shared["confirmation"] and "text/html" in request.headers.get("Accept", ""):  # a script's request shows no page
        page.delete_cookie(_CONFIRMATION)
    return page


def confirmed(path: str, message: str) -> RedirectResponse:
    """Lead to a page that says once what has been done. The message names no patient, since a cookie carries it."""
    response = RedirectResponse(path, 303)
    response.set_cookie(_CONFIRMATION, quote(message), max_age=60, httponly=True, samesite="strict")
    return response


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sctnode.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(local=local_time, age=_age, seconds=_seconds, person=person_name, amount=amount, day=day)
    templates.filters["figure"] = figure_in_words
    templates.filters["sentence"] = lambda text: text[:1].upper() + text[1:]
    templates.globals.update(min_password_length=MIN_PASSWORD_LENGTH, dose_notes=NO_SUBSTITUTE, sparkline=sparkline)
    return templates


def _age(moment: datetime) -> str:
    return in_words(max(0, (utc_now() - moment).total_seconds()))


def _seconds(seconds: float) -> str:
    return (f"{seconds:.1f} s" if seconds < 100 else in_words(seconds)).replace(" ", "\N{NO-BREAK SPACE}")
