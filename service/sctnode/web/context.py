"""What every route needs of the node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from sctnode.config import Config
from sctnode.db.database import Database
from sctnode.web.slices import OpenReviews
from sctnode.web.uploads import Uploads


@dataclass(frozen=True)
class Context:
    database: Database
    config: Config
    not_ready: Callable[[], list[str]]  # this process's roles that cannot take work
    reviews: OpenReviews
    uploads: Uploads


async def _context(request: Request) -> Context:
    return request.app.state.context


Node = Annotated[Context, Depends(_context)]
