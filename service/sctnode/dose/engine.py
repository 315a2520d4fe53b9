"""Dose from a plan's beams, by pydosert's pencil-beam engine. Only this module needs the extra `dose`.

The engine turns whole slices about one axis and traces parallel rays. Here each direction gets a small grid of its own
that lies along the beam, which allows any couch angle, and depths that are traced from the source.
"""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
import pydosert
import torch
from scipy.ndimage import binary_erosion, gaussian_filter
from torch import Tensor
from torch.nn.functional import grid_sample

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import positions, sample
from sctmodels.density import electron_density
from sctnode.config.dose import BeamQuality, DoseSettings
from sctnode.dicom.structures import StructureSet
from sctnode.dose.beam_frame import Direction
from sctnode.dose.distribution import Dose
from sctnode.dose.fluence import ARC_STEP_DEGREES, fluences
from sctnode.dose.plans import Beam, Plan
from sctnode.errors import Refused
from sctnode.imaging.contours import Points
from sctnode.imaging.resampling import box_around, values_on
from sctnode.imaging.volume import Floats, Grid, Mask, Volume

# Generic values, not those of a particular machine. tests/unit/dose/test_engine.py bounds what they give in water.
SCATTER_MARGIN_MM = 30  # around the field; further out, a beam gives no dose
KERNEL_RADIUS_MM = 50, 125  # the least and the most; between them, half of the field's width
SOURCE_SIGMA_MM = 0.7  # the focal spot's blur at the isocentre
FLUENCE_PADDING_MM = 8  # room for that blur
LIT_SHARE = 1e-4  # of the largest fluence
DENSITY_BLUR_STEPS = 0.4  # in steps along a ray
SOLID_DENSITY = 0.03  # above air's, relative to water: foam and masks count
OUTLINE_MARGIN_MM = 10  # for what the sparse outline of a couch or mask misses
# As shares of the way from the isocentre to the source: how far the patient may reach, and how far rays are traced.
NEAREST_PATIENT_SHARE, NEAREST_MATTER_SHARE = 0.8, 0.9
REFERENCE_FIELD_MM, REFERENCE_HALF_WIDTH_MM, REFERENCE_DEPTH_MM = 100, 55.0, 45.0  # the water that holds its maximum
# Where the kernel is tabulated. The engine's own list has twice as many, most of them a fraction of a voxel apart.
DEPTH_NODES_MM = (0, 1, 2.5, 4.5, 7, 10, 14, 19, 25, 35, 50, 80, 115, 150, 190, 230, 280, 340, 400)
GY_A_MONITOR_UNIT = 0.01  # at the depth of the maximum, in a 10 cm field whose isocentre is on the surface
CPU = torch.device("cpu")
ENGINE_VERSION = 1


def plan_dose(
    plan: Plan,
    scan: Volume,
    structures: StructureSet | None,
    grid: Grid,
    region: Mask,
    settings: DoseSettings,
    device: torch.device = CPU,
) -> Dose:
    """The dose of the whole plan in Gy, at the voxels of `grid` in `region`."""
    return compute_doses(plan.beams, [scan], grid, region, settings)[0]


def beam_notes(plan: Plan, structures: StructureSet | None, settings: DoseSettings) -> tuple[str, ...]:
    return plan.notes


class _Engine(pydosert.PencilDepthEngine):
    # By default, weak pencils take the central axis's depth, which would spread a cavity there over the whole field.
    PENCIL_FLUENCE_FRACTION = 1e-3


@torch.inference_mode()
def compute_doses(
    beams: Sequence[Beam],
    scans: Sequence[Volume],
    grid: Grid,
    region: Mask,
    settings: DoseSettings,
    arc_step_degrees: float = ARC_STEP_DEGREES,
) -> list[Dose]:
    """The dose on each scan, in Gy by a generic calibration, at the voxels of `grid` in `region`."""
    if any(beam.boli for beam in beams):
        raise Refused("The plan has a bolus, which the recalculation cannot model.")
    qualities = {(beam.energy_mv, beam.unflattened): _quality(beam, settings) for beam in beams}
    step_mm = min(grid.spacing_mm)
    bodies = [_Matter(scan, settings, step_mm) for scan in scans]
    outline = _points(region & ~binary_erosion(region), grid)
    totals = [torch.zeros(grid.shape) for _ in scans]
    for source, fluence in fluences(beams, arc_step_degrees):
        quality = qualities[source.energy_mv, source.unflattened]
        if (field := _Field.across(outline, source.direction, fluence, quality, step_mm)) is None:
            continue
        box = box_around(field.grid, grid)
        gy = GY_A_MONITOR_UNIT / _reference_output(quality, step_mm)
        for total, body in zip(totals, bodies, strict=True):
            if total[box].numel():
                total[box] += gy * values_on(grid.cropped(box), field.dose(field.depths_in(body)), field.grid, 0)
    return [Dose(total.clamp_(min=0).numpy() * region, grid) for total in totals]


def _quality(beam: Beam, settings: DoseSettings) -> BeamQuality:
    quality = settings.quality(beam.energy_mv, beam.unflattened)
    if quality is None:
        name = f"{beam.energy_mv:g} MV{' FFF' * beam.unflattened}"
        raise Refused(f"The recalculation has no model of {name} beams. Give theirs under [[dose.beams]].")
    return quality


def _points(mask: Mask, grid: Grid) -> Points:
    return np.argwhere(mask)[:, ::-1] @ grid.index_to_patient[:3, :3].T + grid.index_to_patient[:3, 3]


class _Matter:
    """A scan as density, smoothed so that rays which are sampled at `step_mm` miss no thin mask or couch top."""

    def __init__(self, scan: Volume, settings: DoseSettings, step_mm: float) -> None:
        curve = settings.density_curve
        air = curve[0][1]
        values = torch.from_numpy(np.stack([electron_density(image, curve) for image in scan.hu]))
        self.density, self.grid = gaussian_mm(values, DENSITY_BLUR_STEPS * step_mm, scan.grid.spacing_mm), scan.grid
        solid = (self.density[::2, ::4, ::4] > air + SOLID_DENSITY).numpy()
        sparse = Grid(solid.shape, scan.grid.index_to_patient @ np.diag([4, 4, 2, 1]))
        self.outline = _points(solid & ~binary_erosion(solid), sparse)


class _Field:
    """One direction's fluence, on a grid that lies along it: [z, y, x] of the beam's frame, so rows are depths."""

    def __init__(
        self, direction: Direction, fluence: Floats, quality: BeamQuality, step_mm: float, low: Points, high: Points
    ) -> None:
        self.direction, self.step_mm = direction, step_mm
        # Two planes more in front, since the first stands for all that lies before it. The engine needs the axis.
        first = np.minimum(np.floor(low / step_mm) - [0, 2, 0], [-1, np.inf, -1])
        last = np.maximum(np.ceil(high / step_mm), [1, -np.inf, 1])
        self.corner_mm = first * step_mm
        matrix = np.diag([step_mm] * 3 + [1.0])
        matrix[:3, 3] = self.corner_mm
        self.grid = Grid(tuple((last - first + 1).astype(int)[::-1].tolist()), direction.beam_to_patient @ matrix)
        # The blur is the source's, and a voxel's width.
        fluence = gaussian_filter(np.pad(fluence, FLUENCE_PADDING_MM), np.hypot(SOURCE_SIGMA_MM, step_mm / np.sqrt(12)))
        off_axis_mm = np.hypot(*(np.indices(fluence.shape) - (len(fluence) - 1) / 2))
        fluence *= np.interp(off_axis_mm, *np.transpose(quality.profile))
        self.fluence = torch.from_numpy(fluence)[None]
        radius_mm = np.clip((high - low)[[0, 2]].max() / 2, *KERNEL_RADIUS_MM)
        isocentre = tuple((-self.corner_mm[::-1]).tolist())
        leaves = torch.zeros(1, 2)
        beam = pydosert.Beam(
            0.0, 0.0, torch.ones(()), leaves, leaves[0], fluence.shape, isocentre, direction.source_axis_mm
        )
        self.engine = _Engine(
            machine_config=_machine(quality.tpr_20_10),
            kernel_size=2 * int(radius_mm / step_mm) + 1,
            dose_grid_spacing=(step_mm,) * 3,
            dose_grid_shape=self.grid.shape,
            beam_template=beam,
            depth_nodes_mm=DEPTH_NODES_MM,
            device=CPU,
            dtype=torch.float32,
        )

    @classmethod
    def across(
        cls, outline: Points, direction: Direction, fluence: Floats, quality: BeamQuality, step_mm: float
    ) -> "_Field | None":
        """The field on a grid just large enough for the part of a region that it reaches. None if that is nothing."""
        if not fluence.any():
            return None
        lit = np.argwhere(fluence > LIT_SHARE * fluence.max())[:, ::-1] - (len(fluence) - 1) / 2
        points = _in_beam_frame(outline, direction)
        spread = 1 + points[:, 1:2] / direction.source_axis_mm
        low, high = lit.min(0) * spread - SCATTER_MARGIN_MM, lit.max(0) * spread + SCATTER_MARGIN_MM
        reached = points[((points[:, [0, 2]] >= low) & (points[:, [0, 2]] <= high)).all(1)]
        if not len(reached):
            return None
        if reached[:, 1].min() < -NEAREST_PATIENT_SHARE * direction.source_axis_mm:
            raise Refused("The plan puts the source at or in the patient. Check that it belongs to this planning CT.")
        return cls(direction, fluence, quality, step_mm, reached.min(0) - step_mm, reached.max(0) + step_mm)

    def depths_in(self, body: _Matter) -> Tensor:
        """The water-equivalent depth at the back face of each voxel, along the ray from the source."""
        source_mm, (slices, planes, columns) = self.direction.source_axis_mm, self.grid.shape
        x, z = (self.corner_mm[axis] + self.step_mm * torch.arange(size) for axis, size in ((0, columns), (2, slices)))
        before = self._planes_before(body, x, z)
        spread = 1 + (self.corner_mm[1] + self.step_mm * torch.arange(-before, planes)) / source_mm
        # One ray runs through each voxel of the last plane. Nearer the source, those outside the fan are unlit.
        fan_x, fan_z = x / spread[-1], z / spread[-1]
        to_index = np.linalg.inv(body.grid.index_to_patient) @ self.direction.beam_to_patient
        along_x, along_y, along_z, origin = torch.from_numpy(to_index[[2, 1, 0]].T).float()[..., None, None, None]
        rays = along_x * fan_x + along_z * fan_z[:, None] + along_y * source_mm
        at = origin - along_y * source_mm + rays * spread[:, None, None]
        slant = torch.sqrt(1 + (fan_x**2 + fan_z[:, None] ** 2) / source_mm**2)
        depths = sample(body.density, at, 0).cumsum_(0)[before:] * (slant * self.step_mm)
        growth = (spread[-1] / spread[before:])[:, None, None]
        across, up = (2 * (mm * growth - mm[0]) / (mm[-1] - mm[0]) - 1 for mm in (x, z))
        where = torch.stack(torch.broadcast_tensors(across, up.transpose(1, 2)), -1)
        return grid_sample(depths[:, None], where, "bilinear", "border", True)[:, 0].transpose(0, 1)

    def dose(self, depths_mm: Tensor) -> Tensor:
        # The engine sums density down each column. These values sum to the depths along the diverging rays.
        density = depths_mm.diff(dim=1, prepend=torch.zeros_like(depths_mm[:, :1])) / self.step_mm
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "In CPU autocast")  # it asks for float32, which is what it then gets
            return self.engine(None, None, None, density[None], fluence_maps=self.fluence)[0]

    def _planes_before(self, body: _Matter, x: Tensor, z: Tensor) -> int:
        """How many more planes are needed towards the source, to take in a couch or a mask."""
        points, margin_mm = _in_beam_frame(body.outline, self.direction), OUTLINE_MARGIN_MM
        low, high = np.array([x[0], z[0]]) - margin_mm, np.array([x[-1], z[-1]]) + margin_mm
        in_way = points[((points[:, [0, 2]] >= low) & (points[:, [0, 2]] <= high)).all(1), 1]
        nearest_mm = max(
            in_way.min(initial=self.corner_mm[1]) - margin_mm, -NEAREST_MATTER_SHARE * self.direction.source_axis_mm
        )
        return int((self.corner_mm[1] - nearest_mm) / self.step_mm)


def _in_beam_frame(points: Points, direction: Direction) -> Points:
    matrix = direction.beam_to_patient
    return (points - matrix[:3, 3]) @ matrix[:3, :3]


@cache
def _machine(tpr_20_10: float) -> pydosert.MachineConfig:
    return pydosert.MachineConfig(tpr_20_10=tpr_20_10, number_of_leaf_pairs=1)


@cache
def _reference_output(quality: BeamQuality, step_mm: float) -> float:
    """The engine's maximum for one monitor unit in water, so that beams of different energies add up rightly."""
    half = REFERENCE_HALF_WIDTH_MM
    low, high = np.array([-half, 0, -half]), np.array([half, REFERENCE_DEPTH_MM, half])
    fluence = np.ones((REFERENCE_FIELD_MM, REFERENCE_FIELD_MM), np.float32)
    field = _Field(Direction((0, 0, 0), 0), fluence, quality, step_mm, low, high)
    back_faces_mm = field.corner_mm[1] + step_mm * (positions(field.grid.shape, CPU)[1] + 0.5)
    return float(field.dose(back_faces_mm.clamp(min=0)).max())
