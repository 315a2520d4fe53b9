"""The embedded database and the embedded broker."""

from queue import Empty

import pytest
from sqlalchemy import text

from sctnode.db.database import open_database
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue, celery_app, wake_worker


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
