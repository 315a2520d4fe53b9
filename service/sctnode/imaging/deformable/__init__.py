"""The deformable registration of the planning CT to today's anatomy.

A shift is a tensor of (z, y, x) components in mm, stacked in front. It leads from today's tissue to where that lay at
planning. Each `step` moves it to where the pull of the images' edges balances the tissue's `elasticity`, and undoes any
`folding`. The `registration` takes such steps from coarse to fine, and its result is a `Deformation`.

It compares fine detail over local contrast, so that shading and contrast agent do not count, and an edge that only one
image shows gets next to no weight. Bone resists strain but may turn, and tissue along the pleura is softer, so that
lung slides. The coarse levels run in every conversion, for the seam. The image does not need the finer ones. They
change nothing outside the field of view, so that contours and image agree there. Last comes a `search` among the
`viscera`, if those have churned.
"""

from sctnode.imaging.deformable.deformation import Deformation
from sctnode.imaging.deformable.patient import Patient
from sctnode.imaging.deformable.registration import Registration

__all__ = ["Deformation", "Patient", "Registration"]
