"""What a set can be made from: a DICOM export, a SynthRAD folder, or CTs alone."""
