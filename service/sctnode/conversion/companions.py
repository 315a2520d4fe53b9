"""Which companions a conversion can have. None is made until a destination asks for it."""

from collections.abc import Sequence
from functools import cache, partial

from pydicom import Dataset

from sctnode.conversion.alignment import Alignment
from sctnode.conversion.outlines import todays_outlines
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.companions.contours import contours_on
from sctnode.dicom.companions.deformation import deformable_registration
from sctnode.dicom.companions.registration import own_registration
from sctnode.dicom.companions.structure_set import structure_set_on
from sctnode.dicom.exports import CtSeries
from sctnode.dicom.references import Referenced
from sctnode.dicom.structures import StructureSet
from sctnode.dicom.writing import Images, Makers
from sctnode.imaging.findings import Finding
from sctnode.imaging.todays_contours import TodaysContours


def companion_makers(
    cbct: CtSeries,
    alignment: Alignment,
    synthesis: Synthesis,
    planned: StructureSet | None,
    findings: Sequence[Finding],
    contours: TodaysContours | None,
) -> Makers:
    outlines = cache(lambda: todays_outlines(synthesis, planned.body if planned else None))

    def report(images: Images) -> Dataset:
        from sctnode.dicom.companions.report import report_on  # highdicom is slow to import

        return report_on(findings, images)

    makers: Makers = {"rtstruct": lambda images: structure_set_on(planned, outlines(), images), "sr": report}
    if contours:
        grid, doubtful = synthesis.deformation.grid, bool(contours.report.deformation_doubts)
        deformation = partial(deformable_registration, synthesis.deformation.displacement_mm(grid), grid, doubtful)
        makers = {**makers, "contours": partial(contours_on, contours, planned), "deformation": deformation}
    if alignment.source not in ("own registration", "typed shifts"):
        return makers
    scan = Referenced.of([instance.header for instance in cbct.slices])
    return {**makers, "reg": partial(own_registration, scan, alignment.cbct_to_planning)}
