import pytest

from clinic.bench import Bench, config_for
from sctnode.db.database import open_database


@pytest.fixture
def bench(tmp_path):
    config = config_for(tmp_path / "data")
    with open_database(config) as database:
        yield Bench(database, config)
