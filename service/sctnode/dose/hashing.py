"""A short name for all that went into a dose."""

import hashlib


def hash_of(*parts: object) -> str:
    """Each part's repr must be the same in every process, which that of a set is not."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()
