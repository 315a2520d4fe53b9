"""Data that the first schema stored, opened by today's code on both kinds of database."""

import json
from pathlib import Path

import alembic.command
import alembic.config
import pytest
from sqlalchemy import NullPool, create_engine, text

from clinic.bench import Bench, config_for
from sctnode.db import migrations
from sctnode.db.database import open_database
from sctnode.db.dose_tables import DailyDose
from sctnode.db.queries import own_series
from sctnode.db.tables import Job
from sctnode.dose.records import Exceeded
from sctnode.imaging.findings import Finding
from sctnode.jobs import actions

# As the first release stores them. A change to their classes must leave them readable.
STORED_HEADER = """{"kind":"ct","sop_class_uid":"1.2","sop_instance_uid":"1.3","series_uid":"1.4","study_uid":"1.5",
"frame_uid":"1.6","identity":{"patient_id":"P","name":"Ł^É","birth_date":"","issuer":"","patient_position":"HFS"},
"manufacturer":"ELEKTA","model_name":"Elekta XVI","acquired":"2026-01-05T10:00:00","own_output":false,
"planes":[{"position_mm":[0,0,3],"orientation":[1,0,0,0,1,0]}],"listings":[{"series_uid":"1","instance_uids":["2"]}],
"referenced_frame_uids":[],"plan_uids":[],"structure_set_uids":[]}"""
STORED_RESULT = """{"files":["results/1-a/1.dcm"],"series_uid":"1.7","alignment":"reg","checks":[{"name":"overlap",
"problem":null,"value":0.9,"limit":0.5,"unit":""}],"hold_reasons":[],"model_name":"starter","model_hash":"0",
"commissioned":false,"timings_s":{"read":1.0}}"""
STORED_ALERTS = [
    "PTV: 70: D95 is down by 4.2% of the planned target dose; the threshold is 3%.",
    "Cord: the maximum is up by 3.1% of the planned target dose; the threshold is 2.5%.",
]
DOSE_ROW = (
    "INSERT INTO daily_doses (job_id, state, reason, state_since, seen_instance_id, attempts, alerts) "
    "VALUES (1, 'done', '', '2026-01-05', 0, 1, :alerts)"
)
ROWS = (
    "INSERT INTO series (uid, is_cbct, patient_id, frame_uid, header, source, images, last_image_at) "
    "VALUES ('1.4', true, 'P', '1.6', :header, 'LINAC1', 1, '2026-01-05')",
    "INSERT INTO jobs (cbct_id, version, superseded, state, reason, created_at, state_since, news, attempts, "
    "series_uid, result) VALUES (1, 1, false, 'delivered', '', '2026-01-05', '2026-01-05', false, 1, '1.7', :result)",
)


def released_schema_with_a_job(connection):
    scripts = alembic.config.Config(attributes={"connection": connection})
    scripts.set_main_option("script_location", str(Path(migrations.__file__).parent))
    alembic.command.upgrade(scripts, "0001")
    for statement in ROWS:
        connection.execute(text(statement), {"header": STORED_HEADER, "result": STORED_RESULT})
    alembic.command.upgrade(scripts, "0005")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_job_of_the_first_schema_is_read_and_sent_again_and_new_ones_follow(request, tmp_path, kind):
    url = request.getfixturevalue("new_postgres_database")() if kind == "postgres" else None
    with create_engine(url or f"sqlite:///{tmp_path / 'sctnode.sqlite'}", poolclass=NullPool).begin() as connection:
        released_schema_with_a_job(connection)
        connection.execute(text(DOSE_ROW), {"alerts": json.dumps(STORED_ALERTS)})

    with open_database(config := config_for(tmp_path, database_url=url)) as database:
        with database.reading() as session:
            job = session.get_one(Job, 1)
            assert (job.cbct.patient_name, job.cbct.header.planes[0].position_mm) == ("l^e", (0, 0, 3))
            assert job.result.checks == (Finding("overlap", None, 0.9, 0.5, ""),)
            exceeded = Exceeded("PTV: 70", "D95", -4.2, "%", -3), Exceeded("Cord", "maximum", 3.1, "%", 2.5)
            assert session.get_one(DailyDose, 1).exceeded == exceeded
            assert own_series(session, ["1.7", "1.4"]) == {"1.7"}
        bench = Bench(database, config)
        bench.act(actions.resend)
        bench.push_fraction()
        assert bench.states == ["sending", "queued"]


def test_a_job_that_was_waiting_at_the_upgrade_is_looked_at_again_at_once(tmp_path):
    with create_engine(f"sqlite:///{tmp_path / 'sctnode.sqlite'}", poolclass=NullPool).begin() as connection:
        released_schema_with_a_job(connection)
        connection.execute(text("UPDATE jobs SET state = 'waiting', due_at = '2999-01-01'"))
    with open_database(config_for(tmp_path)) as database, database.reading() as session:
        job = session.get_one(Job, 1)
        assert (job.needs_reconciling, job.due_at) == (True, job.state_since)
