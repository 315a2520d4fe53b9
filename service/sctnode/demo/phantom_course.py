"""A generated head and neck that loses weight during its course of treatment."""

from collections.abc import Iterator, Sequence

import torch
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from sctmodels.simulation.canvas import AIR_HU, ellipsoid, paint
from sctmodels.simulation.generated import head_and_neck
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.demo.phantom import phantom_canvas, scanned
from sctnode.imaging.volume import Mask

SKIN_HU, BONE_HU = -500, 200


class ShrinkingPhantom:
    def __init__(self, spacing_mm: tuple[float, ...]) -> None:
        self._canvas = phantom_canvas(0, spacing_mm)
        self._planning = head_and_neck(self._canvas)
        self.body: Mask = binary_fill_holes(self._planning.numpy() > SKIN_HU, axes=(1, 2))
        z, y, x = self._canvas.axes_mm()
        self.cord: Mask = ((torch.hypot(y - 21, x) < 5) & (z < 5)).numpy()

    def organ(self, centre_mm: tuple[float, float, float], radii_mm: tuple[float, float, float]) -> Mask:
        """The part of an ellipsoid that lies in the body."""
        return (ellipsoid(self._canvas.axes_mm(), centre_mm, radii_mm) > 0).numpy() & self.body

    def fractions(self, losses_mm: Sequence[float]) -> Iterator[SimulatedFraction]:
        """One fraction for each loss of soft tissue below the eyes, each with its own set-up error."""
        pixel_mm, z = self._canvas.spacing_mm[2], self._canvas.axes_mm()[0]
        # From the skin to each voxel's inner face.
        depth_mm = torch.from_numpy(distance_transform_edt(self.body, self._canvas.spacing_mm)).float()
        for loss_mm in losses_mm:
            lost_mm = loss_mm * ((25 - z) / 35).clamp(0, 1)
            share = ((lost_mm - (depth_mm - pixel_mm).clamp(min=0)) / pixel_mm).clamp(0, 1)
            yield scanned(
                self._canvas, self._planning, paint(self._planning, AIR_HU, share * (self._planning < BONE_HU))
            )
