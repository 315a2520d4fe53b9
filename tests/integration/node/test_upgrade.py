"""What the last release stored, opened by today's code."""

import hashlib
import json
import re
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient
from pydicom import dcmread
from sqlalchemy import MetaData, NullPool, create_engine, select
from sqlalchemy.orm import undefer
from typer.testing import CliRunner

from clinic import inline, release
from clinic.bench import TPS, Bench, config_for
from clinic.peers import scripted_peer
from sctmodels.inference import load_model
from sctnode.accounts.logins import log_in
from sctnode.cli import build_app
from sctnode.clock import utc_now
from sctnode.db.database import open_database
from sctnode.db.tables import Base, Job, WrittenSeries
from sctnode.errors import SctnodeError
from sctnode.jobs import actions
from sctnode.jobs.reconciling import reconcile
from sctnode.method import METHOD_VERSION
from sctnode.operations.backups import restore
from sctnode.operations.conditions import current_alerts
from sctnode.operations.node_status import node_status
from sctnode.registry.bundles import load_stored
from sctnode.registry.models import Scope, active_model
from sctnode.web.app import create_app
from sctnode.workers.sending import send_job

HELD, SENDING, QUEUED = 2, 5, 7
STATES = ["delivered", "held", "waiting", "cancelled", "sending", "failed", "queued"]
# Advice and labels that today's code words as it answers. All else in the release's answers was stored.
NOT_STORED = {"next_step", "replanning", "actions", "layers", "models"}
KINDS = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


@pytest.fixture(scope="module")
def released(tmp_path_factory, new_postgres_database):
    if not release.is_in_history():
        pytest.skip("the release is not in this copy's git history")
    release.record(folder := tmp_path_factory.mktemp("released"), new_postgres_database)
    return folder


@pytest.fixture
def database_url(request, kind):
    return request.getfixturevalue("new_postgres_database")() if kind == "postgres" else None


@pytest.fixture
def stored(request, released, kind, database_url, tmp_path):
    """The settings of a node that has the release's data folder and database, not yet opened."""
    shutil.copytree(released / kind / "data", tmp_path / "data")
    if database_url:
        dump = "--quiet", "--set", "ON_ERROR_STOP=1", "--file", released / "postgres/database.sql"
        request.getfixturevalue("new_postgres_database").client("psql", database_url, *dump)
    return {"database_url": database_url, "model": released / "bundle"}


@pytest.fixture
def upgraded(tmp_path):
    with ExitStack() as stack:

        def opened(**keys):
            config = config_for(tmp_path / "data", **keys)
            return Bench(stack.enter_context(open_database(config)), config)

        yield opened


def answers_in(folder):
    return json.loads((folder / "answers.json").read_text())


def as_far_as(today, earlier, ignored=NOT_STORED):
    """Today's answer with only the fields that the release had, and the release's own value for those ignored."""
    if isinstance(today, dict) and isinstance(earlier, dict):
        return {
            key: value if key in ignored else as_far_as(today.get(key, "MISSING"), value, ignored)
            for key, value in earlier.items()
        }
    if isinstance(today, list) and isinstance(earlier, list) and len(today) == len(earlier):
        return [as_far_as(*both, ignored) for both in zip(today, earlier, strict=True)]
    return today


def in_utc(csv_lines):
    """The release exported its times in UTC, and today they are the site's."""
    moment = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d\d:\d\d")
    return {moment.sub(lambda at: str(datetime.fromisoformat(at[0]).astimezone(UTC)), line) for line in csv_lines}


def row_counts(url):
    with create_engine(url, poolclass=NullPool).connect() as connection:
        (metadata := MetaData()).reflect(connection)
        return {name: len(connection.execute(table.select()).all()) for name, table in metadata.tables.items()}


def assert_answers_as_the_release_did(bench, answers, ignored=NOT_STORED):
    login = log_in(bench.database, "admin", answers["password"], "127.0.0.1", utc_now())
    with TestClient(create_app(bench.database, bench.config, list), cookies={"sctnode_login": login}) as client:
        for path, answer in answers["api"].items():
            # The course now shows the version that the planning system holds, and not the held one after it.
            changed = {"job_id", "state", "dose"} if path.endswith("/course") else set()
            assert as_far_as(client.get(path).json(), answer, ignored | changed) == answer, path
        assert client.get(f"/api/jobs/{HELD}/course").json()["fractions"][0]["job_id"] == 1
        assert "ONLINEMATCH_1" in client.get(f"/jobs/{HELD}/inputs").text
        pixels = client.get(f"/api/jobs/{HELD}/images/axial/10").content[: answers["slice"]["bytes"]]
        assert hashlib.sha256(pixels).hexdigest() == answers["slice"]["sha256"]
        assert in_utc(answers["audit"]) <= in_utc(client.get("/api/audit.csv").content.decode().splitlines())
        assert {(each["name"], each["role"]) for each in client.get("/api/accounts").json()} == {
            ("admin", "admin"),
            ("physicist", "physicist"),
        }
        pages = "/", *(f"/jobs/{job.id}{tab}" for job in bench.jobs for tab in ("", "/review", "/report", "/course"))
        assert {client.get(page).status_code for page in pages} == {200}
        assert "Made by method 1" in client.get(f"/jobs/{HELD}/review").text

    (model,) = answers["models"]
    with bench.database.reading() as session:
        active = active_model(session, Scope())
    (commissioning,) = active.commissionings
    assert load_stored(bench.config.data_dir, active, "cpu").sha256 == model["sha256"]
    assert (commissioning.physicist, commissioning.at.isoformat()) == (
        model["commissioned_by"],
        model["commissioned_at"],
    )
    report = (bench.config.data_dir / commissioning.report).read_bytes()
    assert hashlib.sha256(report).hexdigest() == commissioning.report_sha256


@KINDS
def test_every_row_is_kept_and_the_node_answers_as_the_release_did(released, kind, stored, upgraded, tmp_path):
    url = stored["database_url"] or f"sqlite:///{tmp_path / 'data/sctnode.sqlite'}"
    before, bench = row_counts(url), upgraded(**stored)
    assert before.items() <= row_counts(url).items()
    with bench.database.reading() as session:
        for mapper in Base.registry.mappers:
            session.scalars(select(mapper).options(undefer("*"))).all()  # raises for a record that cannot be read
    assert bench.states == STATES
    assert_answers_as_the_release_did(bench, answers_in(released / kind))


@KINDS
def test_the_releases_backup_is_restored(released, database_url, upgraded):
    bench = upgraded(database_url=database_url)
    assert restore(bench.database, bench.config, released / "sqlite/backups", "maria", utc_now()).faulty == []
    # That release left the doses of the day out of its backups.
    assert_answers_as_the_release_did(bench, answers_in(released / "sqlite"), NOT_STORED | {"dose"})


@KINDS
def test_the_releases_objects_resolve_as_they_did_and_reopen_no_job(stored, upgraded):
    bench = upgraded(**stored)
    with bench.database.writing() as session:
        for number in (HELD, SENDING, QUEUED):
            reconcile(session, session.get_one(Job, number), bench.config, utc_now())
        owners = set(session.scalars(select(WrittenSeries.job_id)))
    assert (bench.states, {job.flag for job in bench.jobs}) == (STATES, {None})
    assert all(bench.jobs[number - 1].inputs.pairing.reg.uid for number in (HELD, SENDING, QUEUED))
    assert owners == {job.id for job in bench.jobs if job.result}


@KINDS
def test_the_releases_jobs_go_on_and_new_ones_follow(stored, upgraded):
    with scripted_peer() as (tps, received):
        bench = upgraded(**stored, destinations=[TPS | {"port": tps.port}])
        with bench.database.writing() as session:
            actions.approve(session, HELD, bench.config, utc_now(), "maria")
        assert all(send_job(bench.database, bench.config, number) for number in (HELD, SENDING))
    files = [bench.config.data_dir / name for number in (HELD, SENDING) for name in bench.jobs[number - 1].result.files]
    assert all(path.read_bytes().endswith(sent) for path, sent in zip(files, received, strict=True))
    inline.convert(bench, inline.converter(bench), QUEUED)
    assert bench.jobs[QUEUED - 1].series_uid
    bench.push_fraction()
    assert (bench.job.id, bench.job.state) == (len(STATES) + 1, "queued")


def sctnode(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).output


def test_the_releases_set_serves_to_train(released, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('extends = "starter"\n[design]\nwidths = [4, 4, 4, 4]\n')
    sctnode("train", released / "set", "--recipe", recipe, "--max-steps", 1, "--out", tmp_path / "new")
    assert load_model(tmp_path / "new", "cpu").name == "recipe"


@pytest.mark.parametrize("kind", ["sqlite"])
def test_jobs_are_held_until_the_releases_model_is_commissioned_under_todays_method(
    released, stored, upgraded, tmp_path
):
    bench = upgraded(**stored, destinations=[TPS | {"accept_uncommissioned": False}])
    (config := tmp_path / "sctnode.toml").write_text(f'data_dir = "data"\nmodel = "{released / "bundle"}"\n')
    commission = "model", "commission", "tiny", "--by", "M. Curie", "--recompute-held", "--config", config, "--report"
    worker = inline.converter(bench)

    def lapses():
        with bench.database.reading() as session:
            alerts = current_alerts(session, bench.config, utc_now(), utc_now())
            problems = node_status(session, bench.config, [], utc_now()).problems
        said = *(each.text for each in alerts), *problems, sctnode("model", "list", "--config", config)
        return sum("was commissioned under method 1" in each for each in said)

    def description(job):
        return dcmread(bench.config.data_dir / job.result.files[0]).SeriesDescription

    assert lapses() == 3
    assert not send_job(bench.database, bench.config, SENDING)
    inline.convert(bench, worker, QUEUED)
    unsent, new = bench.jobs[SENDING - 1], bench.jobs[QUEUED - 1]
    assert all(job.state == "held" and "[method-changed]" in job.reason for job in (unsent, new))
    assert description(new).startswith("NONCLINICAL")
    with pytest.raises(SctnodeError, match="made under method 1"):
        sctnode(*commission, released / "report")

    sctnode("evaluate", released / "set", "--model", released / "bundle", "--out", tmp_path / "report")
    earlier, today = (json.loads((each / "report/report.json").read_text()) for each in (released, tmp_path))
    assert today["cbct"]["summary"]["mae_hu"] == pytest.approx(earlier["cbct"]["summary"]["mae_hu"])
    assert "of another method: 3" in sctnode(*commission, tmp_path / "report", "--override", "A test of the upgrade")
    assert lapses() == 0
    inline.convert(bench, worker)
    assert (bench.job.cbct_id, bench.job.version, bench.job.result.method) == (new.cbct_id, 2, METHOD_VERSION)
    assert "[method-changed]" not in bench.job.reason
    assert description(bench.job).startswith("sCT")
