"""The filters and paging that pages and API share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import Annotated

from fastapi import Depends, Path, Query
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator, Field

from sctnode.accounts.audit import AuditFilter
from sctnode.clock import utc_now
from sctnode.db.states import State
from sctnode.web.views.queue import JobFilter
from sctnode.web.views.wording import download_name

PAGE_SIZE = 50

BLANK_IS_NONE = BeforeValidator(lambda value: value or None)  # a form sends its empty fields too
_Number = Annotated[int, Field(ge=1, lt=2**31)]
_Day = Annotated[date, Field(ge=date(1971, 1, 1), le=date(2999, 1, 1))]
Text = Annotated[str, Query(max_length=256, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Path(ge=1, lt=2**31)]


@dataclass(frozen=True)
class Span:
    limit: int
    offset: int


async def _span(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100, offset: Annotated[int, Query(ge=0, lt=2**31)] = 0
) -> Span:
    return Span(limit, offset)


async def _page(page: Annotated[int, Query(ge=1, le=1_000_000)] = 1) -> Span:
    """A page's rows and one more, which tells whether there is a next page."""
    return Span(PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)


async def _job_filter(
    search: Annotated[Text, Query(description="Words of a patient's name or ID, or a job's number")] = "",
    source: Annotated[Text, Query(description="The linac's AE title")] = "",
    since: Annotated[_Day | None, BLANK_IS_NONE, Query(description="The first day, in the node's zone")] = None,
    until: Annotated[_Day | None, BLANK_IS_NONE, Query(description="The last day")] = None,
) -> JobFilter:
    return JobFilter(search, source, since, until)


async def _audit_filter(
    actor: Text = "",
    job: Annotated[_Number | None, BLANK_IS_NONE, Query()] = None,
    patient_id: Text = "",
    hide_views: bool = False,
) -> AuditFilter:
    return AuditFilter(actor.strip(), job, patient_id.strip(), hide_views)


Paging = Annotated[Span, Depends(_span)]
Page = Annotated[Span, Depends(_page)]
StateQuery = Annotated[State | None, BLANK_IS_NONE, Query()]
JobQuery = Annotated[JobFilter, Depends(_job_filter)]
AuditQuery = Annotated[AuditFilter, Depends(_audit_filter)]


def csv_download(name: str, lines: Iterator[str]) -> StreamingResponse:
    chunks: Iterable[str] = iter(lambda: "".join(islice(lines, 1000)), "")
    headers = {"Content-Disposition": f'attachment; filename="{download_name("csv", name, utc_now())}"'}
    return StreamingResponse(chunks, headers=headers, media_type="text/csv")
