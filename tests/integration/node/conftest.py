import uuid
from contextlib import ExitStack, closing

import pytest

from clinic.bench import config_for
from clinic.services import postgres_server
from clinic.site import Site
from clinic.stocked import StockedBench
from sctnode.db.database import open_database


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(scope="session")
def new_postgres_database():
    with postgres_server() as new_database:
        yield new_database


@pytest.fixture
def stocked(request, tmp_path):
    """Makes benches with real files, each on an empty database of the kind that is named."""
    with ExitStack() as stack:

        def new(kind="sqlite", **keys):
            url = request.getfixturevalue("new_postgres_database")() if kind == "postgres" else None
            config = config_for(tmp_path / uuid.uuid4().hex, database_url=url, **keys)
            return StockedBench(stack.enter_context(open_database(config)), config)

        yield new
