"""Replanning on the synthetic CT, and steering, with real files and conversions."""

from copy import deepcopy

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid

from clinic import inline
from clinic.bench import TPS, Bench, config_for
from clinic.course import reference
from clinic.inline import store
from sctnode.course.dose_inputs import inputs_for
from sctnode.course.fractions import course_of
from sctnode.db.database import open_database
from sctnode.db.tables import Job
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import online_match, structure_set
from sctnode.dose.recalculation import recalculate
from sctnode.jobs import steering
from sctnode.web.views.job import detail_of


@pytest.fixture
def bench(tmp_path):
    config = config_for(
        tmp_path, destinations=[TPS | {"companions": ["rtstruct", "contours", "deformation", "reg"]}], device="cpu"
    )
    with open_database(config) as database:
        yield Bench(database, config)


def written(bench, job):
    output = job.result.outputs["tps"]
    slices = [dcmread(bench.config.data_dir / name) for name in output.slices]
    return slices, {each.name: dcmread(bench.config.data_dir / each.file) for each in output.companions}


@pytest.mark.parametrize("planned_on", ["rtstruct", "contours"])
def test_later_cbcts_lie_on_the_synthetic_ct_that_was_planned_on(bench, varian_example, tiny_fraction, planned_on):
    planning, cbct = (list(map(dcmread, paths)) for paths in (varian_example.planning, varian_example.cbct))
    isocentre = tiny_fraction.planning.grid.index_to_patient @ [*np.divide(tiny_fraction.planning.hu.shape[::-1], 2), 1]
    beams, worker = [beam(isocentre=isocentre[:3].round(1))], inline.converter(bench)
    structures = structure_set(planning)
    store(bench, *planning, structures, rtplan(beams, planning[0], structures), *cbct, dcmread(varian_example.reg))
    inline.convert(bench, worker)
    bench.send()
    ours, companions = written(bench, bench.job)

    # The planning system sends back nothing but a plan on our structure set.
    replan = rtplan(beams, ours[0], companions[planned_on])
    replan.RTPlanLabel, later = "Replan", deepcopy(cbct)
    uids = {"SeriesInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(), "AcquisitionDate": "20990101"}
    for image in later:
        image.update(uids | {"SOPInstanceUID": generate_uid(), "ReferencedInstanceSequence": [reference(replan)]})
    store(bench, replan, *later, online_match(later, ours, tiny_fraction.cbct_to_planning))
    first, second = bench.jobs
    assert (first.flag, second.state) == (None, "queued")
    assert set(first.result.files) < set(second.inputs.planning)
    assert set(second.inputs.grey_scale) < set(first.inputs.planning)

    store(bench, *ours, *companions.values())  # an echo changes nothing
    inline.convert(bench, worker)
    bench.send()
    assert bench.states == ["delivered", "delivered"]
    slices, carried = written(bench, bench.job)
    assert planning[0].SeriesInstanceUID in slices[0].DerivationDescription
    (predecessor,) = carried[planned_on].PredecessorStructureSetSequence
    assert predecessor.ReferencedSOPInstanceUID == companions[planned_on].SOPInstanceUID
    with bench.database.reading() as session:
        job = session.get_one(Job, 2)
        course, inputs = course_of(session, job, bench.config), inputs_for(session, job, bench.config)
    assert [each.plan for each in course.fractions] == ["Example", "Replan"]
    before, since = (each.body_volume_change_percent for each in course.fractions)
    assert abs(since) < abs(before) / 3, "it is the same anatomy as that of the replan"

    folder = bench.config.data_dir
    scans = ([folder / name for name in names] for names in (inputs.plan.ct, inputs.synthetic))
    change = recalculate(folder / inputs.plan.plan, *scans, folder / inputs.plan.structures, bench.config.dose)
    assert "The plan is Replan." in change.notes


def test_the_chosen_alignment_is_what_the_series_is_made_with(bench, varian_example):
    store(bench, *map(dcmread, (*varian_example.planning, *varian_example.cbct, varian_example.reg)))
    worker = inline.converter(bench)

    def converted():
        inline.convert(bench, worker)
        with bench.database.reading() as session:
            detail = detail_of(session, bench.job.id, bench.config)
        return detail, np.array(list(vars(detail.alignments.used).values()))

    _, by_reg = converted()
    bench.send()
    bench.act(steering.choose_alignment, alignment="bone")
    detail, on_bone = converted()
    assert (detail.job.alignment, "not known" in detail.job.position_note) == ("own registration", True)
    assert detail.alignments.options[-1].shifts == detail.alignments.used
    np.testing.assert_allclose(on_bone, by_reg, atol=2)

    typed = by_reg + np.array([2, 0, 0, 0, 0, 1])
    bench.act(steering.choose_alignment, shifts=typed.tolist())
    _, used = converted()
    np.testing.assert_allclose(used, typed, atol=0.01)
    slices, companions = written(bench, bench.job)
    assert slices[0].SeriesDescription.endswith("v3 typed shifts") and "typed" in companions["reg"].ContentDescription
