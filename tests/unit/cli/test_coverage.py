"""A node with a commissioned model: which series are clinical, the second signature, and the self-test."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from pydicom import dcmread

from clinic.bench import TPS
from clinic.inline import convert, converter, store
from clinic.reports import VARIAN, figures, good, write_report
from sctmodels.bundle import STARTER
from sctmodels.inference import Model
from sctnode.clock import utc_now
from sctnode.commissioning.verdict import SELF_TEST
from sctnode.doctor import probes
from sctnode.errors import SctnodeError
from sctnode.operations.conditions import current_alerts
from sctnode.operations.node_status import node_status


@pytest.fixture
def scanned(bench, varian_example):
    bench.configure(destinations=[TPS | {"accept_uncommissioned": False}])
    store(bench, *map(dcmread, (*varian_example.planning, *varian_example.cbct, varian_example.reg)))


def commission(sctnode, *sites, options=()):
    write_report(Path("report"), STARTER, *sites)
    return sctnode("model", "commission", "starter", "--report", "report", "--by", "M. Curie", *options)


def is_marked(bench):
    return dcmread(bench.config.data_dir / bench.job.result.files[0]).SeriesDescription.startswith("NONCLINICAL")


def test_a_scan_is_held_unless_its_site_was_evaluated_with_its_protocol(sctnode, bench, scanned):
    heads_at_125_kv = figures(protocols=(good(replace(VARIAN, kv="125"), 12),))
    assert commission(sctnode, heads_at_125_kv, figures(site="pelvis"))[0] == 0
    convert(bench, converter(bench))
    assert (bench.states, is_marked(bench)) == (["held"], True)
    assert "protocol: head and neck (Patient Verification / 100 kV). It is" in bench.job.reason
    assert "[not-covered]" in bench.job.reason


def test_a_commissioning_that_needs_a_second_signature_waits_for_another_persons(sctnode, tmp_path):
    def covers():
        return json.loads(sctnode("model", "list", "--json")[1])[0]["covers"]

    with Path("sctnode.toml").open("a") as config:
        config.write("[commissioning]\nsecond_signature = true\n")
    assert "awaits `sctnode model countersign`" in commission(sctnode, options=["--review-on", "2099-01-31"])[1]
    assert "another person's" in sctnode("model", "countersign", "starter", "--by", " m.  curie")[1]
    assert covers() == []
    assert sctnode("model", "countersign", "starter", "--by", "L. Meitner")[0] == 0
    assert [(each["countersigned_by"], each["review_on"]) for each in covers()] == [("L. Meitner", "2099-01-31")]


def test_a_worker_whose_result_differs_from_the_reports_holds_its_jobs(sctnode, bench, scanned, monkeypatch):
    def told():
        with bench.database.reading() as session:
            alerts = [each.text for each in current_alerts(session, bench.config, utc_now(), utc_now())]
            said = *alerts, *node_status(session, bench.config, [], utc_now()).problems
        return sum("failed on cpu" in each for each in said)

    assert commission(sctnode)[0] == 0
    with monkeypatch.context() as upgrade:
        upgrade.setattr(Model, "_run", lambda *_: None)  # the network changes nothing
        worker = converter(bench)
        assert told() == 2, "before any job"
        convert(bench, worker)
        code, said = commission(sctnode)
        assert (code, "failed on cpu" in said) == (2, True), "the old report cannot vouch for the new result"
    assert (bench.states, is_marked(bench), "[self-test-failed]" in bench.job.reason) == (["held"], True, True)
    assert (sctnode("model", "self-test", "starter")[0], told()) == (0, 0)

    next(bench.config.data_dir.glob(f"reports/*/{SELF_TEST}")).write_bytes(b"rot")
    code, said = sctnode("model", "self-test", "starter")
    assert (code, "damaged or gone" in said, told()) == (1, True, 2)
    with pytest.raises(SctnodeError, match="damaged or gone"):
        dict(probes(bench.config, ()))["commissionings"]()
