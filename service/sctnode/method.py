"""The version of the method: all that turns two scans and a model into a synthetic CT, apart from the model."""

# A commissioning counts only under the version that it was made with. Raise this, and put the upgrade step into
# CHANGELOG.md, whenever a release changes the values that a model gives for the same scans by more than rounding: in
# the alignment, the field of view, the calibration, the way that the network is run, or the stitching.
METHOD_VERSION = 2

FIRST_METHOD_VERSION = 1  # of a result or report that names none
