"""A DICOM node that turns cone-beam CTs into synthetic CTs."""
