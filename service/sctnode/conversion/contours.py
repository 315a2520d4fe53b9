"""Today's contours: each planned structure is deformed, kept in place or left out, and then measured and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.ndimage import minimum_filter

from sctmodels.arrays.filters import resize
from sctmodels.arrays.threads import side_by_side
from sctnode.conversion.contour_checks import DeformationEvidence
from sctnode.conversion.outlines import UNPLANNED_BODY, smooth_body
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.structures import StructureSet
from sctnode.errors import Refused
from sctnode.imaging.carrying import carry, polygons_on
from sctnode.imaging.contour_report import StructureReport
from sctnode.imaging.contours import Structure
from sctnode.imaging.deformable.match import edges_nearby
from sctnode.imaging.new_air import NewAir
from sctnode.imaging.structure_rules import Action, StructureRule, action_for, is_hollow
from sctnode.imaging.todays_contours import TodaysContours, TodaysStructure
from sctnode.imaging.volume import Grid

_POINTS_INSIDE = 2000
_AIRY_SHARE = 0.05  # a structure that was drawn around more air than this may hold any gas today
_FLAT_MM = 1  # a contour that strays further from its plane is not on one
_BODY_NOTE = "It is the skin in the synthetic CT."


def todays_contours(
    synthesis: Synthesis, planned: StructureSet | None, rules: Sequence[StructureRule] = ()
) -> TodaysContours:
    """If no body was planned, one is added, since a planning system computes dose only inside it."""
    coarse, grid = synthesis.coarse, synthesis.synthetic.grid
    body = planned.body if planned else None
    follows = not body or action_for(body.kind, body.name, bool(body.volume_cc), rules) == "deform"
    skin = smooth_body(synthesis, body) if follows else None  # first, since the deformation may not be ready
    change_hu = resize(synthesis.cbct.calibration.change_hu, coarse.grid.shape).cpu()
    edges = edges_nearby(coarse.bent, coarse.grid.spacing_mm)
    evidence = DeformationEvidence(
        synthesis.deformation, coarse.grid, synthesis.residual_match, edges, change_hu, grid, synthesis.field_of_view
    )
    deep = torch.from_numpy(minimum_filter(coarse.body.numpy(), 3)).float()
    checks = evidence.checks()
    doubts = tuple(check.problem for check in checks if check.problem)
    carrier = StructureCarrier(
        grid, evidence, NewAir(synthesis.synthetic, synthesis.planning, deep, coarse.grid), doubts
    )

    def todays(each: Structure, source: StructureSet) -> TodaysStructure:
        if each is body and skin:
            return carrier.body(skin, body)
        return carrier.carried(each, action_for(each.kind, each.name, bool(each.volume_cc), rules), source)

    structures = []
    if planned:
        structures = side_by_side([partial(todays, each, planned) for each in planned.structures], deep.device)
        elsewhere = "It is drawn in another frame of reference."
        structures += [_left_out(replace(UNPLANNED_BODY, name=name), elsewhere) for name in planned.elsewhere]
    if skin and not body:
        number = max((each.structure.number for each in structures), default=0) + 1
        structures.append(carrier.body(replace(skin, number=number), None))
    return TodaysContours(checks, tuple(structures))


@dataclass(frozen=True, eq=False)
class StructureCarrier:
    grid: Grid  # the synthetic CT's
    evidence: DeformationEvidence
    air: NewAir
    doubts: tuple[str, ...]  # of the whole deformation

    def carried(self, planned: Structure, action: Action, source: StructureSet) -> TodaysStructure:
        if action == "omit":
            return _left_out(planned, "A rule says so.")
        try:
            lines = source.lines_of(planned)
        except Refused:
            return _left_out(planned, "One of its points is damaged.")
        if planned.volume_cc:
            today = self.with_volume(planned, action)
        else:
            action = action if lines else "rigid"
            notes, doubts = (() if lines else ("It is empty.",)), self.doubts if action == "deform" else ()
            today = TodaysStructure(replace(planned, slabs=()), StructureReport(planned.name, action, notes, doubts))
        if action == "deform":
            lines = tuple(map(self.evidence.deformation.to_today, lines))
        return replace(today, lines=lines)

    def with_volume(self, planned: Structure, action: Action) -> TodaysStructure:
        if max(np.ptp(np.concatenate(slab.polygons) @ planned.normal) for slab in planned.slabs) > _FLAT_MM:
            return _left_out(planned, "Its contours are not on parallel planes.")
        inside_mm, deformed = planned.points_inside(_POINTS_INSIDE), action == "deform"
        holds_gas = is_hollow(planned.name) or self.air.share_drawn_in_air(inside_mm) > _AIRY_SHARE
        if deformed:
            clearance = partial(self.air.clearance_mm, holds_gas=holds_gas)
            carried = carry(planned, self.grid, self.evidence.deformation, clearance)
        else:
            carried = carry(planned, self.grid, None)
        today, report = carried.structure, self._measured(planned, carried.structure, action)
        notes = [] if polygons_on(planned, self.grid) is not None else ["It was redrawn from planes of its own."]
        along = planned.box_on(self.grid)[0]
        if along.start < -1 or along.stop > self.grid.shape[0] + 1:
            notes.append("It reaches past the first or last slice, and ends there.")
        if deformed:
            report = self.evidence.judged(report, inside_mm, today, carried.cut_share)
            report = replace(report, doubts=self.doubts + report.doubts)
            if carried.cut_share >= 0.005:
                notes.append(f"{carried.cut_share:.0%} was cut off at new air.")
        elif (in_air := (self.air.clearance_mm(inside_mm, inside_mm, holds_gas=True) < 0).mean()) >= 0.005:
            notes.append(f"{in_air:.0%} of it is newly outside the skin.")
        if not today.slabs:
            return TodaysStructure(today, replace(report, action="omit", notes=(*notes, "None of it is on a slice.")))
        return TodaysStructure(today, replace(report, notes=tuple(notes)))

    def body(self, today: Structure, planned: Structure | None) -> TodaysStructure:
        """It is drawn on the image and not deformed, since a dose calculation ignores all tissue outside it."""
        if not (planned and planned.volume_cc):
            return TodaysStructure(
                today, StructureReport(today.name, "deform", (_BODY_NOTE,), today_cc=today.volume_cc)
            )
        return TodaysStructure(today, replace(self._measured(planned, today, "deform"), notes=(_BODY_NOTE,)))

    def _measured(self, planned: Structure, today: Structure, action: Action) -> StructureReport:
        return StructureReport(
            planned.name,
            action,
            planned_cc=planned.volume_cc,
            today_cc=today.volume_cc,
            shift_mm=tuple((today.centre_mm - planned.centre_mm).tolist()) if today.volume_cc else None,
            outside_percent=self.evidence.outside_percent(planned.points_inside(_POINTS_INSIDE)),
        )


def _left_out(planned: Structure, why: str) -> TodaysStructure:
    return TodaysStructure(replace(planned, slabs=()), StructureReport(planned.name, "omit", (why,)))
