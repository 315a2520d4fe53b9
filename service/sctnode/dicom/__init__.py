"""DICOM objects to and from volumes."""
