"""The errors of this package."""


class ModelError(Exception):
    """A bundle, recipe, training set or device cannot be used. The message says why."""
