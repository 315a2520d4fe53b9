"""The embedded database and the embedded broker."""

from pathlib import Path
from queue import Empty

import alembic.command
import alembic.config
import pytest
from sqlalchemy import NullPool, create_engine, text

from clinic.bench import config_for
from sctnode.dicom.headers import Header
from sctnode.errors import SctnodeError
from sctnode.jobs import migrations
from sctnode.jobs.broker import Queue, celery_app, wake_worker
from sctnode.jobs.columns import Record
from sctnode.jobs.database import open_database
from sctnode.jobs.holdings import own_series
from sctnode.jobs.records import Check, Result
from sctnode.jobs.tables import Job

# As the first release stores them. A change to these classes must leave them readable.
STORED_HEADER = """{"kind":"ct","sop_class_uid":"1.2","sop_instance_uid":"1.3","series_uid":"1.4","study_uid":"1.5",
"frame_uid":"1.6","identity":{"patient_id":"P","name":"A^B","birth_date":"","issuer":"","patient_position":"HFS"},
"manufacturer":"ELEKTA","model_name":"Elekta XVI","acquired":"2026-01-05T10:00:00","own_output":false,
"planes":[{"position_mm":[0,0,3],"orientation":[1,0,0,0,1,0]}],"listings":[{"series_uid":"1","instance_uids":["2"]}],
"referenced_frame_uids":[],"plan_uids":[],"structure_set_uids":[]}"""
STORED_RESULT = """{"files":["results/1-a/1.dcm"],"series_uid":"1.7","alignment":"reg","checks":[{"name":"overlap",
"problem":null,"value":0.9,"limit":0.5,"unit":""}],"hold_reasons":[],"model_name":"starter","model_hash":"0",
"commissioned":false,"timings_s":{"read":1.0}}"""


def test_stored_records_stay_readable():
    assert Record(Header).process_result_value(STORED_HEADER, None).planes[0].position_mm == (0, 0, 3)
    assert Record(Result).process_result_value(STORED_RESULT, None).checks == (Check("overlap", None, 0.9, 0.5, ""),)


def test_every_commit_is_synced_to_disk(bench):
    with bench.database.reading() as session:
        assert session.scalar(text("PRAGMA synchronous")) == 2


def test_the_data_folder_is_private(bench):
    assert bench.config.data_dir.stat().st_mode & 0o777 == 0o700


def test_a_database_from_a_newer_release_is_left_alone(bench):
    with bench.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SctnodeError, match="newer sctnode"), open_database(bench.config):
        pass


def test_a_message_holds_only_the_job_id_and_a_torn_one_is_skipped(bench):
    app, folder = celery_app(bench.config), bench.config.data_dir / "spool" / "send"
    wake_worker(app, Queue.SEND, 7)
    (folder / "0-torn.json").write_text('{"bo')
    with app.connection_for_read() as connection, connection.SimpleQueue("send", no_ack=True) as queue:
        assert queue.get_nowait().payload[:2] == [[7], {}]
        with pytest.raises(Empty):
            queue.get_nowait()
    assert list(folder.iterdir()) == []


def test_the_first_schema_is_upgraded_with_its_names_and_series(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'sctnode.sqlite'}", poolclass=NullPool)
    with engine.begin() as connection:
        scripts = alembic.config.Config(attributes={"connection": connection})
        scripts.set_main_option("script_location", str(Path(migrations.__file__).parent))
        alembic.command.upgrade(scripts, "0001")
        connection.exec_driver_sql(
            "INSERT INTO series VALUES (1, '1.4', 1, 'P', '1.6', ?, 'LINAC1', 1, '2026-01-05', NULL)", (STORED_HEADER,)
        )
        connection.exec_driver_sql(
            "INSERT INTO jobs (cbct_id, version, superseded, state, reason, created_at, state_since, news, attempts, "
            "series_uid) VALUES (1, 1, 0, 'delivered', '', '2026-01-05', '2026-01-05', 0, 1, '1.7')"
        )
    with open_database(config_for(tmp_path)) as database, database.reading() as session:
        assert session.get_one(Job, 1).cbct.patient_name == "a^b"
        assert own_series(session, ["1.7", "1.4"]) == {"1.7"}
