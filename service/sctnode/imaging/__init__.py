"""Geometry, masks, registration, calibration and stitching. Knows no DICOM."""
