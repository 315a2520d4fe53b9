"""Analysing a scan of a Catphan 503, 504 or 604."""
