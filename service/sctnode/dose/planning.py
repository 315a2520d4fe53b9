"""A plan with its CT, structures and dose, read as they are needed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset

from sctmodels.devices import choose_device
from sctnode.config.dose import DoseSettings
from sctnode.data_dir import sha256_of
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.files import Paths, open_dataset
from sctnode.dicom.headers import Header, Kind, Scan
from sctnode.dicom.identity import conflicts, require_one_patient
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.structures import StructureSet, read_structures
from sctnode.dicom.summarising import header_of
from sctnode.dose.body_grid import dose_grid
from sctnode.dose.comparison import structures_for
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import Samples
from sctnode.dose.engine import ENGINE_VERSION, beam_notes, plan_dose
from sctnode.dose.hashing import hash_of
from sctnode.dose.plan_doses import whole_plan_dose
from sctnode.dose.plans import Plan, read_plan
from sctnode.dose.prescription import Prescription, read_prescription
from sctnode.dose.stored_doses import Arrays, cached
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure
from sctnode.imaging.volume import Grid, Mask, Volume

SAME_GRID_MM = 0.05
NOT_OF_THE_ENGINE = {
    *("enabled", "calculation_s"),
    *("target_d95_drop_percent", "organ_mean_rise_percent", "organ_max_rise_percent", "hot_spot_rise_percent"),
}


@dataclass(frozen=True, eq=False)
class PatientScan:
    """A CT, and the patient in it."""

    series: CtSeries

    @classmethod
    def among(cls, paths: Paths, what: str) -> "PatientScan":
        images = tuple(each for each in open_instances(paths, what) if each.header.kind is Kind.CT)
        if (count := len({image.header.series_uid for image in images})) != 1:
            raise Refused(f"There are {count} CT series where the {what} should be. Give a folder with just that one.")
        return cls(CtSeries(what, images))

    @cached_property
    def volume(self) -> Volume:
        return read_planning_ct(self.series)

    @cached_property
    def dose_grid(self) -> tuple[Grid, Mask, Mask]:
        return dose_grid(self.volume)

    def body_on(self, grid: Grid) -> Mask:
        return self._body.on(grid) > 0.5

    def samples_of(self, structure: Structure, grid: Grid) -> Samples | None:
        """A target that is drawn out into the air would have its D95 there, so only its part in the patient counts."""
        samples = Samples.of(structure, grid)
        return samples.where(self.body_on(samples.grid)) if samples and structure.is_target else samples

    @cached_property
    def _body(self) -> Dose:
        grid, body, _ = self.dose_grid
        return Dose(body.astype(np.float32), grid)


@dataclass(frozen=True, eq=False)
class Planning:
    plan_file: Path
    ct: PatientScan
    structures_file: Path | None
    settings: DoseSettings
    dose_files: tuple[Path, ...] = ()
    identity_approved: bool = False  # a physicist has seen that names or birth dates differ, and confirmed the patient
    cache: Path | None = None  # a folder for what is computed once a plan
    device: str = "cpu"
    may_be_synthetic: bool = False  # `ct` may be any synthetic CT, since only the dose on it is wanted

    def __post_init__(self) -> None:
        if self.header.kind is not Kind.RTPLAN:
            raise Refused("The file given as the plan is not an RTPLAN.")
        self._require_one_patient(self.ct.series.first)
        self._require_made_on_the_ct()

    @cached_property
    def header(self) -> Header:
        return _header_of(self.plan_file, "The plan")

    @property
    def label(self) -> str:
        return self.header.label or "unlabelled"

    @cached_property
    def prescription(self) -> Prescription:
        return read_prescription(self.plan_file)

    @cached_property
    def structures(self) -> tuple[Structure, ...]:
        """Those that are volumes in the patient."""
        file = self.structures_file
        return structures_for(file, self.ct.series.first, "planning CT") if file else ()

    @cached_property
    def planned_dose(self) -> Dose:
        """The planning system's, over all fractions. Raises Refused if there is none that can be used."""
        return whole_plan_dose(self.dose_files, self.prescription, self.ct.series.first, "planned dose")

    @property
    def dose_is_estimate(self) -> bool:
        """Whether the planned dose is one that `dose calculate` wrote."""
        return _header_of(self.dose_files[0], "The planned dose").own_output

    @property
    def fraction_dose(self) -> Dose:
        return Dose(self.planned_dose.values / np.float32(self.prescription.fractions), self.planned_dose.grid)

    @property
    def engine_notes(self) -> tuple[str, ...]:
        return beam_notes(self._plan, self._structure_set, self.settings)

    def engine_dose(self, scan: PatientScan) -> Dose:
        grid, _, region = scan.dose_grid
        device = choose_device(self.device)
        return plan_dose(self._plan, scan.volume, self._structure_set, grid, region, self.settings, device)

    @cached_property
    def planned_engine_dose(self) -> Dose:
        def compute() -> Arrays:
            return {"gy": self.engine_dose(self.ct).values}

        files = [sha256_of(file) for file in (self.plan_file, self.structures_file) if file]
        settings = self.settings.model_dump_json(exclude=NOT_OF_THE_ENGINE)
        grid = self.ct.dose_grid[0]
        key = hash_of(ENGINE_VERSION, files, settings, self.ct_uids, grid.shape)
        return Dose(cached(self.cache, key, compute)["gy"], grid)

    @property
    def ct_uids(self) -> list[str]:
        return sorted(header.sop_instance_uid for header in self.ct.series.headers)

    def require_base_of(self, synthetic: PatientScan) -> None:
        """Refuse another patient, frame or grid. What only one scan holds would look like a change in the patient."""
        self._require_one_patient(synthetic.series.first)
        if synthetic.series.first.frame_uid != self.ct.series.first.frame_uid:
            raise Refused(
                "The synthetic CT is not in the planning CT's frame of reference. Give the CT it was made on."
            )
        planned, today = self.ct.volume.grid, synthetic.volume.grid
        if planned.shape != today.shape or not np.allclose(
            planned.index_to_patient, today.index_to_patient, atol=SAME_GRID_MM
        ):
            raise Refused("The synthetic CT is not on the planning CT's grid. Give the whole of both series.")

    @cached_property
    def _plan(self) -> Plan:
        return read_plan(self.plan_file)

    @cached_property
    def _structure_set(self) -> StructureSet | None:
        return read_structures(self.structures_file, self.ct.series.first.frame_uid) if self.structures_file else None

    def _require_one_patient(self, scan: Header) -> None:
        identities = [header.identity for header in (self.header, self.ct.series.first, scan)]
        require_one_patient(identities, "the plan and the scans")
        if (differing := conflicts(identities)) and not self.identity_approved:
            raise Refused(f"The plan and the scans differ in {' and '.join(differing)}. Check whose they are.")

    def _require_made_on_the_ct(self) -> None:
        """A plan may leave its frame out, as Monaco's do. Then its structure set, which has one, ties it to the CT."""
        plan, ct = self.header, self.ct.series.first
        if plan.frame_uid not in ("", ct.frame_uid):
            raise Refused("The plan is not in the planning CT's frame of reference. Give the CT that it was made on.")
        given = _header_of(self.structures_file, "The structure set") if self.structures_file else None
        its_own = given if given and given.sop_instance_uid in plan.structure_set_uids else None
        if not plan.frame_uid and not its_own:
            raise Refused(
                "The plan names no frame of reference, so only its own structure set can tie it to this CT. "
                "Give that one as --structures."
            )
        if ct.own_output and not self.may_be_synthetic and not (its_own and Scan(ct).is_among(its_own.listings)):
            raise Refused(
                "The series given as the planning CT is a synthetic CT. Check the two folders. "
                "If the plan was made on it, give the plan's structure set as --structures."
            )


def _header_of(path: Path, what: str) -> Header:
    return header_of(open_dataset(path, what) or Dataset(), what)
