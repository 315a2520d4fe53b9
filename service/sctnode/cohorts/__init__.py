"""Converting every CBCT of a SynthRAD folder or a DICOM export."""
