"""The deformable registration of the planning CT to today's anatomy.

A shift is a tensor of (z, y, x) components in mm, stacked in front. It leads from today's tissue to where that lay at
planning. Each `step` moves it to where the pull of the images' edges balances the tissue's `elasticity`, and undoes any
`folding`. The `registration` takes such steps from coarse to fine, and its result is a `Deformation`.
"""

from sctnode.imaging.deformable.deformation import Deformation
from sctnode.imaging.deformable.registration import Patient, Registration

__all__ = ["Deformation", "Patient", "Registration"]
