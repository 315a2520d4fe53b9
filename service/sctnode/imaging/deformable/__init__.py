"""The deformable registration of the planning CT to today's anatomy.

A shift is a tensor of (z, y, x) components in mm, stacked in front. It leads from today's tissue to where that lay at
planning.
"""

from sctnode.imaging.deformable.deformation import Deformation

__all__ = ["Deformation"]
