"""The DICOM listener and sender. They know nothing of jobs or the database."""
