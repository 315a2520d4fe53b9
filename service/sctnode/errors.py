"""One family of errors. Each message names the cause, says what to do, and holds no patient identity."""


class SctnodeError(Exception):
    """Something that the user can put right; shown as a message, never as a traceback."""


class Refused(SctnodeError):
    """The input cannot be converted, and trying again with the same files will not help."""


class IncompleteSeries(Refused):
    """Slices are missing. They may still arrive."""


class DiskFull(SctnodeError):
    def __init__(self) -> None:
        super().__init__("The node's disk is nearly full. Send it again later")


class NoOverlap(Refused):
    def __init__(self) -> None:
        super().__init__("The CBCT does not overlap the patient in the planning CT. Check the REG and the planning CT.")


class NotAllowed(SctnodeError):
    """The request is understood, and cannot be carried out in the present state."""


class NotFound(NotAllowed):
    """Nothing has that number."""
