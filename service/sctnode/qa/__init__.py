"""Routine QA on the node: the drift of each imager, and the scans of phantoms."""
