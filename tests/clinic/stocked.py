"""A bench whose objects and results are real files, for the tests that remove or copy them."""

import uuid
from contextlib import closing

from clinic import scans
from clinic.bench import Bench, a_result
from clinic.linac import encoded
from sctnode.course.weekly_review import decide
from sctnode.data_dir import result_folder
from sctnode.db.decision_tables import Choice
from sctnode.db.tables import Job
from sctnode.dicom.summarising import header_of
from sctnode.imaging.findings import BODY_VOLUME_CHANGE, Finding
from sctnode.store.filing import end_transfer, file_object
from sctnode.store.inbox import Inbox

DAY, SLICES = 86_400, 2


def planning_ct(patient_id, **attributes):
    return scans.planning_ct(SLICES, PatientID=patient_id, **attributes)


def varian_cbct(patient_id, **attributes):
    return scans.varian_cbct(SLICES, PatientID=patient_id, **attributes)


class StockedBench(Bench):
    def push(self, *datasets, release=True):
        association, source, kept = uuid.uuid4().hex, self.config.sources[0], []
        with self.database.writing() as session, closing(Inbox(self.config.data_dir)) as inbox:
            for dataset in datasets:
                with inbox.receiving([encoded(dataset)], self.now.date()) as draft:
                    draft.make_durable()
                    what = header_of(dataset), draft.name, draft.sha256
                    draft.kept = file_object(session.connection(), *what, self.config, source, association, self.now)
                kept.append(draft.kept)
            if release:
                end_transfer(session, association, {dataset.SeriesInstanceUID for dataset in datasets}, self.now)
        self.wait(0)
        return kept

    def convert(self, **fields):
        claim, image = self.claim(), planning_ct(self.patient_id)[0]
        path = result_folder(self.config.data_dir, claim.job_id, claim.lease) / "1.dcm"
        path.parent.mkdir()
        path.write_bytes(encoded(image))
        assert self.finish(claim, a_result(files=(path.relative_to(self.config.data_dir).as_posix(),), **fields))
        self.wait(0)

    def push_patient(self, patient_id, **attributes):
        self.patient_id = patient_id
        planning, cbct = planning_ct(patient_id, **attributes), varian_cbct(patient_id, **attributes)
        objects = [*planning, *cbct, scans.reg(cbct, planning)]
        self.push(*objects)
        return objects

    def treat(self, patient_id, **attributes):
        objects = self.push_patient(patient_id, **attributes)
        self.deliver()
        return objects

    def treat_and_decide(self, patient_id, comment):
        self.push_patient(patient_id)
        self.convert(checks=(Finding(BODY_VOLUME_CHANGE, None, -1),))
        self.send()
        with self.database.writing() as session:
            job = session.get_one(Job, self.job.id)
            decide(session, job, Choice.WATCH, comment, "", self.config, self.now, "maria")

    def files(self):
        """The content of each DICOM file, by its name."""
        return {
            str(path.relative_to(self.config.data_dir)): path.read_bytes()
            for path in self.config.data_dir.rglob("*.dcm")
        }

    def has_files_of(self, patient_id):
        return any(patient_id.encode() in content for content in self.files().values())
