"""The DICOM listener, sender and archive client. They know nothing of jobs or the database."""
