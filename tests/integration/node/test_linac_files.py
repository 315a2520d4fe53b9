"""Every real scanner file goes through the listener, and ends in a right result or a true reason."""

import subprocess

import numpy as np
import pydicom
import pytest
from sqlalchemy import select

from clinic.bench import Bench, config_for
from clinic.inline import catch_up, convert, converter, listener
from clinic.peers import LOOPBACK, broken_connections
from clinic.site import dcmtk, environment
from sctnode.db.database import open_database
from sctnode.db.queries import newest_planning_cts, unrecognised_series
from sctnode.db.tables import Instance, Job
from sctnode.dicom.files import open_dataset
from sctnode.imaging.review import open_review

pytestmark = [broken_connections, pytest.mark.filterwarnings("ignore::UserWarning:pydicom")]

WAITS = {"missing_slices_s": 0, "planning_ct_s": 0, "old_cbcts": 10}
NO_PLANNING_CT = "held", "A planning CT for this patient has not come"
# By PatientID and number of slices.
OUTCOMES = {
    ("CATPHAN504", 70): NO_PLANNING_CT,
    ("CATPHAN504", 64): NO_PLANNING_CT,
    ("CUBE", 1): NO_PLANNING_CT,
    ("", 88): ("held", "The CBCT has no PatientID"),
    ("CATPHANXVI", 3): ("failed", "The CBCT has a gap"),
    ("distinct", 1): ("held", "has none from the 90 days before the CBCT"),
    ("Pancreas-CT-CB_001", 134): ("held", "55 of the 134 slices that its REG or structure set lists are missing"),
}


def test_each_file_is_stored_and_each_cbct_ends_as_it_should(test_data, unpacked, tmp_path):
    folders = [unpacked(f"linac/{path.name.removesuffix('.tar.xz')}") for path in test_data.glob("linac/*.tar.xz")]
    files = sorted(path for folder in folders for path in folder.rglob("*.dcm"))
    with open_database(config := config_for(tmp_path)) as database:
        bench = Bench(database, config)
        with listener(bench, sources=[{"ae_title": "LINAC1", "quiet_s": 0, "reg_wait_s": 0}], limits=WAITS) as node:
            command = [dcmtk("storescu"), "-R", "-aet", "LINAC1", "-aec", "SCTNODE", LOOPBACK, str(node.port), *files]
            subprocess.run(command, env=environment(), check=True)
        catch_up(bench, 61)
        (queued,) = (job for job in bench.jobs if job.state == "queued")
        convert(bench, converter(bench), queued.id)
        with database.reading() as session:
            assert set(session.scalars(select(Instance.uid))) == {open_dataset(path).SOPInstanceUID for path in files}
            jobs = {(job.cbct.patient_id, job.cbct.images): job for job in session.scalars(select(Job))}
            planning_cts = {ct.patient_id for ct in newest_planning_cts(session, 10)}
            assert unrecognised_series(session, 10) == []
    assert planning_cts == {"Pancreas-CT-CB_001", "GANTRYTILT", "distinct"}
    assert jobs.keys() == OUTCOMES.keys()
    for key, (state, reason) in OUTCOMES.items():
        assert (jobs[key].state, reason in jobs[key].reason) == (state, True), (key, jobs[key].reason)

    result = jobs["Pancreas-CT-CB_001", 134].result
    assert (len(result.files), result.alignment) == (79, "shared frame")
    assert pydicom.dcmread(tmp_path / result.files[0]).PatientID == "Pancreas-CT-CB_001"
    review = open_review(tmp_path / result.review)
    soft = review.field_of_view & (np.abs(review.planning) < 100)
    assert abs(np.median(review.synthetic[soft] - review.planning[soft])) < 20
