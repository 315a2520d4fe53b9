"""The production set-up: the same guarantees on Postgres as on SQLite. The fault run adds Redis."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from clinic.bench import Bench, config_for
from clinic.scans import SLICES, elekta_cbct
from clinic.services import pgbouncer
from sctnode.db.database import open_database
from sctnode.db.schema import METADATA
from sctnode.db.tables import Series


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def bench(request, tmp_path):
    url = request.getfixturevalue("new_postgres_database")() if request.param != "sqlite" else None
    with pgbouncer(url) if request.param == "pgbouncer" else nullcontext(url) as url:
        config = config_for(tmp_path, database_url=url)
        with open_database(config) as database:
            yield Bench(database, config)


@pytest.mark.parametrize(("asked", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_the_options_in_the_url_count_but_a_commit_always_reaches_the_disk(
    new_postgres_database, tmp_path, asked, used
):
    query = f"?connect_timeout=77&options=-cstatement_timeout%3D7min%20-csynchronous_commit%3D{asked}"
    config = config_for(tmp_path, database_url=new_postgres_database() + query)
    with open_database(config) as database, database.transaction() as connection:
        settings = dict(row[:2] for row in connection.exec_driver_sql("SHOW ALL"))
        parameters = connection.connection.driver_connection.info.get_parameters()
    assert (parameters["connect_timeout"], parameters["keepalives_idle"]) == ("77", "10")
    assert (settings["statement_timeout"], settings["synchronous_commit"]) == ("7min", used)
    assert settings["idle_in_transaction_session_timeout"] == "30s"


def test_the_migrations_build_the_tables_that_the_code_expects(bench):
    with bench.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), METADATA) == []


def test_of_many_workers_only_one_claims_a_job(bench):
    bench.push_fraction()
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(bench.claim, [1] * 8))
    assert len(list(filter(None, claims))) == 1


def test_senders_that_push_one_series_at_once_make_one_job(bench):
    copies = elekta_cbct(), elekta_cbct()
    for first, second in zip(*copies, strict=True):
        second.SOPInstanceUID, second.SeriesInstanceUID = first.SOPInstanceUID, first.SeriesInstanceUID
    with ThreadPoolExecutor(8) as pool:
        kept = [each for (each,) in pool.map(bench.push, [*copies[0], *copies[1]])]
    with bench.database.reading() as session:
        assert (sum(kept), session.get_one(Series, 1).images, len(bench.jobs)) == (SLICES, SLICES, 1)
