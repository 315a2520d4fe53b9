"""Whether a series is whole, judged from headers alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sctnode.dicom.headers import Header, Plane

SAME_STEP_MM = 0.15  # positions may be rounded to 0.1 mm
SAME_PLACE_MM = 0.05
LASTING_STEPS = 4  # fewer equal steps in a row are missing slices, not a change of spacing

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Gap:
    z_mm: float  # of the first slice that is missing
    missing: int


@dataclass(frozen=True)
class Completeness:
    received: int
    gaps: tuple[Gap, ...]
    missing: int  # images that a REG or RTSTRUCT lists, and that are not there
    listed: bool  # a REG or RTSTRUCT lists every image that is there

    @property
    def whole(self) -> bool:
        """Nothing is known to be missing, though more may come."""
        return not self.gaps and not self.missing

    @property
    def confirmed(self) -> bool:
        """Whole, and no more will come."""
        return self.whole and self.listed

    def problem(self, what: str) -> str | None:
        """What is missing from the series called `what`, as a sentence."""
        if self.gaps:
            expected = self.received + max(self.missing, sum(gap.missing for gap in self.gaps))
            place = f"z = {self.gaps[0].z_mm:.1f} mm"
            return f"The {what} has a gap: the slice at {place} is missing ({self.received} of {expected} received)."
        if self.missing:
            count = f"{self.missing} of the {self.received + self.missing} slices"
            return f"The {what} is incomplete: {count} that its REG or structure set lists are missing."
        return None


def completeness(series: Sequence[Header], companions: Iterable[Header] = ()) -> Completeness:
    """Judge the images of one series, its localizers included, against any REG and RTSTRUCT that list it."""
    planes = [plane for header in series for plane in header.planes]
    listed = listed_uids(series, companions)
    present = {header.sop_instance_uid for header in series}
    slices = {header.sop_instance_uid for header in series if header.planes}
    return Completeness(len(planes), find_gaps(planes), len(listed - present), bool(slices) and slices <= listed)


def listed_uids(series: Sequence[Header], companions: Iterable[Header]) -> frozenset[str]:
    """The images that the companions say this series has."""
    series_uids = {header.series_uid for header in series} - {""}
    present = {header.sop_instance_uid for header in series}
    listings = [listing for companion in companions for listing in companion.listings]
    ours = [each for each in listings if each.series_uid in series_uids or each.instance_uids & present]
    return frozenset[str]().union(*(listing.instance_uids for listing in ours))


def find_gaps(planes: Sequence[Plane]) -> tuple[Gap, ...]:
    """Steps that are a multiple of the spacing around them. A lasting change of spacing is no gap."""
    if len(planes) < 3:
        return ()
    positions = np.array([plane.position_mm for plane in planes])
    heights = positions @ np.cross(planes[0].orientation[:3], planes[0].orientation[3:])
    order = np.argsort(heights)
    distinct = order[np.diff(heights[order], prepend=-np.inf) > SAME_PLACE_MM]
    steps, z = np.diff(heights[distinct]), positions[distinct, 2]
    multiples = np.rint(steps / expected_steps(steps)).astype(int) if len(steps) else np.empty(0, int)
    return tuple(Gap(float(z[i] + (z[i + 1] - z[i]) / n), int(n) - 1) for i, n in enumerate(multiples) if n > 1)


def equal_runs(steps: Values) -> list[range]:
    """Split the steps into runs of equal ones."""
    starts = [0]
    for index, step in enumerate(steps):
        if abs(step - steps[starts[-1]]) > SAME_STEP_MM:
            starts.append(index)
    return list(map(range, starts, [*starts[1:], len(steps)]))


def expected_steps(steps: Values) -> Values:
    """For each step between slices, the spacing around it."""
    runs = equal_runs(steps)
    means = [float(steps[run].mean()) for run in runs]
    lasting = [index for index, run in enumerate(runs) if len(run) >= LASTING_STEPS]
    expected, finest = steps.copy(), min(means)
    for index, run in enumerate(runs):
        if index in lasting:
            continue
        nearest = [i for i in lasting if i < index][-1:] + [i for i in lasting if i > index][:1]
        expected[run] = max((means[i] for i in nearest), default=finest)
        if 0 < index < len(runs) - 1 and abs(means[index - 1] - means[index + 1]) <= SAME_STEP_MM:
            expected[run] = np.minimum(expected[run], means[index - 1])
    return expected
