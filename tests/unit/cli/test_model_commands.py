"""`sctnode model`, and a worker that follows it without a restart."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pydicom
import pytest
import torch
from sqlalchemy import update

from clinic.bench import TPS
from clinic.inline import catch_up, convert, converter, listener
from clinic.peers import broken_connections, scripted_peer
from clinic.reports import write_report
from sctmodels.bundle import STARTER, read_bundle, write_bundle
from sctnode.accounts.audit import AuditFilter, read_trail
from sctnode.cli.options import node_session
from sctnode.clock import utc_now
from sctnode.db.tables import Commissioning, Job
from sctnode.jobs import actions
from sctnode.jobs.reconciling import recompute
from sctnode.method import METHOD_VERSION
from sctnode.network.sender import send_files
from sctnode.registry.models import find_model, model_for
from sctnode.workers.sending import send_job

pytestmark = broken_connections

LAPSED = f"was commissioned under method {METHOD_VERSION - 1}"


def commissioned_at(config, sha256):
    with node_session(config) as (session, _):
        return find_model(session, sha256).commissioning


@pytest.fixture
def bundle(tmp_path):
    """`bundle(name)` writes the starter, a little changed. Returns its hash."""

    def write(name, change=None):
        card, networks = read_bundle(STARTER)
        with torch.no_grad():
            next(networks.parameters()).view(-1)[0] += change or sum(name.encode()) / 10_000
        return write_bundle(tmp_path / name, replace(card, name=name), networks).sha256

    return write


def commission(sctnode, name, *options):
    write_report(Path(f"{name}-report"), name)
    return sctnode("model", "commission", name, "--report", f"{name}-report", "--by", "M. Curie", *options)


def listing(sctnode):
    return {each["name"]: each for each in json.loads(sctnode("model", "list", "--json")[1])}


def serving(sctnode):
    return [name for name, each in listing(sctnode).items() if each["active_for"]]


def test_one_command_adds_commissions_and_activates_and_the_node_keeps_its_own_copies(sctnode, bundle, bench, tmp_path):
    sha256 = bundle("ours")
    assert commission(sctnode, "ours", "--activate")[0] == 0
    shutil.rmtree(tmp_path / "ours")
    shutil.rmtree(tmp_path / "ours-report")
    ours = listing(sctnode)["ours"]
    assert (ours["sha256"], ours["commissioned_by"], serving(sctnode)) == (sha256, "M. Curie", ["ours"])
    assert (tmp_path / ours["report"]).with_suffix(".html").read_text() == "<p>Fine."
    assert commissioned_at(tmp_path / "sctnode.toml", sha256)
    assert sctnode("model", "withdraw", sha256[:8])[0] == 0
    assert not commissioned_at(tmp_path / "sctnode.toml", sha256)
    assert "commissioning withdrawn" in sctnode("model", "show", "ours")[1]
    with bench.database.reading() as session:
        deeds = [each.action for each in read_trail(session, AuditFilter(), None) if "ours" in each.detail]
    assert deeds == ["withdrew a commissioning", "activated a model", "commissioned a model", "added a model"]


@pytest.mark.parametrize(
    ("report", "message"),
    [("other.json", "report is of 'other'"), ("ours/card.json", "not the JSON report"), ("none", "cannot be read")],
)
def test_a_report_that_is_not_of_the_model_changes_nothing(sctnode, bundle, report, message):
    bundle("ours")
    Path("other.json").write_text(json.dumps({"models": [{"name": "other", "sha256": bundle("other")}]}))
    code, said = sctnode("model", "commission", "ours", "--report", report, "--by", "M. Curie", "--activate")
    assert (code, message in said, list(listing(sctnode))) == (2, True, ["starter"])


def test_a_damaged_or_foreign_bundle_is_refused_and_the_active_one_stays(sctnode, bundle, tmp_path):
    bundle("good"), bundle("cut"), bundle("diverged", float("nan"))
    (tmp_path / "cut/weights.safetensors").write_bytes(b"half")
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/card.json").write_text("[1]")
    sctnode("model", "activate", "good")
    for name, message in {
        "cut": "damaged",
        "diverged": "not numbers",
        "foreign": "not a model",
        "no": "neither",
    }.items():
        code, said = sctnode("model", "activate", name)
        assert (code, message in said) == (2, True), said
    assert serving(sctnode) == ["good"]


def test_rollbacks_go_back_one_activation_at_a_time_but_not_to_a_damaged_copy(sctnode, bundle, tmp_path):
    first, _ = bundle("first"), bundle("second")
    for name in ("first", "second", "second"):
        sctnode("model", "activate", name)
    (tmp_path / "data/models" / first / "weights.safetensors").write_bytes(b"rot")
    assert "model add BUNDLE" in sctnode("model", "rollback")[1]
    assert serving(sctnode) == ["second"]
    sctnode("model", "add", "first")
    for expected in ("first", "starter"):
        assert (sctnode("model", "rollback")[0], serving(sctnode)) == (0, [expected])
    assert "nothing to roll back" in sctnode("model", "rollback")[1]


def test_the_narrowest_activation_that_fits_converts_the_job(sctnode, bundle, bench):
    def model_of_the_job():
        with bench.database.reading() as session:
            return model_for(session, session.get_one(Job, 1)).name

    bench.push_fraction()
    site, source = ("--site", "head-neck"), ("--source", "LINAC1")
    for name, scope in {"all": (), "linac": source, "head": site, "both": site + source}.items():
        bundle(name)
        sctnode("model", "activate", name, *scope)
        assert model_of_the_job() == name
    assert "No recent scan has the body site PELVIS" in sctnode("model", "activate", "all", "--site", "pelvis")[1]
    assert model_of_the_job() == "both"
    sctnode("model", "rollback", *site, *source)
    assert model_of_the_job() == "head"
    assert "not the AE title of a source" in sctnode("model", "activate", "all", "--source", "LINAC9")[1]


def test_a_running_worker_follows_the_commands_and_commissioning_lifts_mark_and_hold(
    sctnode, bundle, bench, varian_example
):
    def first_slice():
        return pydicom.dcmread(bench.config.data_dir / bench.job.result.files[0])

    sha256 = bundle("ours")
    with scripted_peer() as (tps, received):
        strict = tps.model_dump() | {"accept_uncommissioned": False, "description": "Ours {date}"}
        with listener(bench, destinations=[strict]) as node:
            send_files([*varian_example.planning, *varian_example.cbct, varian_example.reg], node, "LINAC1", 60)
        catch_up(bench, 1)
        worker = converter(bench)
        sctnode("model", "activate", "ours")
        convert(bench, worker)
        assert (bench.states, bench.job.model_hash) == (["held"], sha256)
        assert first_slice().SeriesDescription.startswith("NONCLINICAL Ours")

        assert "NONCLINICAL or of another method: 1" in commission(sctnode, "ours", "--recompute-held")[1]
        convert(bench, worker)
        send_job(bench.database, bench.config, bench.job.id)
    assert (bench.states, len(received)) == (["cancelled", "delivered"], len(varian_example.planning))
    assert first_slice().SeriesDescription.startswith("Ours")
    assert sha256 in first_slice().DerivationDescription

    with bench.database.writing() as session:
        job = recompute(
            session, session.get_one(Job, 2), find_model(session, "starter").id, bench.config, bench.now, ""
        )
        assert (job.version, job.state, model_for(session, job).name) == (3, "queued", "starter")


def lapse(bench):
    """Make every commissioning one of the method before this."""
    with bench.database.writing() as session:
        session.execute(update(Commissioning).values(method=METHOD_VERSION - 1))


def test_each_command_tells_of_a_commissioning_under_another_method(sctnode, bundle, bench, varian_example):
    bundle("ours"), bundle("other")
    commission(sctnode, "ours", "--activate")
    lapse(bench)
    ours = listing(sctnode)["ours"]
    assert (ours["commissioned"], ours["commissioned_by"], ours["lapsed_method"]) == (False, None, METHOD_VERSION - 1)
    sctnode("model", "activate", "other")
    assert LAPSED not in sctnode("doctor")[1], "it converts nothing now"
    scans = str(varian_example.cbct_dir), "--planning", str(varian_example.planning_dir), "--out", "out"
    for command in (
        ["model", "rollback"],
        ["model", "show", "ours"],
        ["doctor"],
        ["convert", *scans, "--model", "ours", "--config", "sctnode.toml"],
    ):
        assert LAPSED in sctnode(*command)[1], command
    assert pydicom.dcmread(next(Path("out").glob("CT*"))).SeriesDescription.startswith("NONCLINICAL")
    assert sctnode("model", "withdraw", "ours")[0] == 0
    assert listing(sctnode)["ours"]["lapsed_method"] is None


def test_a_default_model_that_was_never_activated_lapses_too(sctnode, bundle, bench, tmp_path):
    bundle("ours")
    config = tmp_path / "sctnode.toml"
    config.write_text('model = "ours"\n' + config.read_text())
    commission(sctnode, "ours")
    lapse(bench)
    assert LAPSED in sctnode("doctor")[1]


@pytest.mark.parametrize(
    ("accept", "fields", "state"),
    [
        (False, {}, "held"),
        (True, {}, "delivered"),
        (False, {"approved_by": "maria"}, "delivered"),
        (False, {"sent_at": utc_now()}, "delivered"),
    ],
)
def test_a_series_of_another_method_is_held_unless_its_sending_was_decided(bench, monkeypatch, accept, fields, state):
    monkeypatch.setattr("sctnode.workers.sending.send_files", lambda *_, **__: [])
    bench.configure(destinations=[TPS | {"accept_uncommissioned": accept}])
    bench.push_fraction()
    bench.convert(commissioned=True, method=METHOD_VERSION - 1)
    with bench.database.writing() as session:
        session.execute(update(Job).values(due_at=None, **fields))
    send_job(bench.database, bench.config, 1)
    assert bench.states == [state]
    if state == "held":
        bench.act(actions.approve)
        send_job(bench.database, bench.config, 1)
        assert bench.states == ["delivered"]
