"""The phantom, example DICOM objects, and the stand-in clinic of `sctnode demo`."""
