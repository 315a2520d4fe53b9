"""The alignments that a person can choose from for a job, and each as six shifts."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.db.queries import headers, images_of
from sctnode.db.records import Result
from sctnode.db.tables import Job
from sctnode.dicom.headers import Header, Kind, Scan
from sctnode.dicom.resolver import PatientObjects
from sctnode.dicom.resolver.plans import find_plan
from sctnode.dicom.resolver.regs import RegKind, kind_of, regs_of, rigid_regs
from sctnode.dicom.shifts import Setup, Shifts

BONE = "bone"


@dataclass(frozen=True)
class AlignmentOption:
    key: str  # a REG's SOPInstanceUID, or BONE
    title: str
    shifts: Shifts | None  # None for a match on bone that has not been made yet


def setup_of(session: Session, job: Job, objects: PatientObjects, ct: Scan) -> Setup:
    plan = objects.companion(find_plan(objects, ct).uid)
    return Setup.of(headers(images_of(session, job.cbct)), job.cbct.header.extent_mm, ct.header, plan)


def alignment_options(
    session: Session, job: Job, objects: PatientObjects, ct: Scan, setup: Setup
) -> list[AlignmentOption]:
    """Every rigid REG between the two frames, also that of another scan, and then our match on bone."""
    own, matrices = regs_of(objects), rigid_regs(objects, ct, objects.of_kind(Kind.REG))
    regs = sorted(matrices, key=lambda reg: (reg not in own, kind_of(reg) is not RegKind.ONLINE, reg_title(reg)))
    options = [
        AlignmentOption(
            reg.sop_instance_uid,
            reg_title(reg) + ("" if reg in own else ", not made for this CBCT"),
            setup.shifts(matrices[reg]),
        )
        for reg in regs
    ]
    versions = select(Job.result).where(Job.cbct_id == job.cbct_id, Job.planning_id == job.planning_id)
    on_bone = (each for each in session.scalars(versions) if each and each.alignment == "own registration")
    return [*options, AlignmentOption(BONE, "Our match on bone", shifts_of(next(on_bone, None), setup))]


def shifts_of(result: Result | None, setup: Setup) -> Shifts | None:
    return setup.shifts(np.reshape(result.cbct_to_planning, (4, 4))) if result and result.cbct_to_planning else None


def reg_title(reg: Header) -> str:
    kind, made = kind_of(reg), reg.latest_time
    name = " ".join(filter(None, [kind[0].upper() + kind[1:], reg.label]))
    return f"{name}, {made:%Y-%m-%d %H:%M:%S}" if made else name
