"""One family of errors. Each message names the cause, says what to do, and holds no patient identity."""

from sctnode.reasons import ReasonCode


class SctnodeError(Exception):
    """Something that the user can put right; shown as a message, never as a traceback."""

    def __init__(self, message: str = "", code: ReasonCode | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def reason(self) -> str:
        """The message as a job's reason."""
        return self.code.tag(str(self)) if self.code else str(self)


class Refused(SctnodeError):
    """The input cannot be converted, and trying again with the same files will not help."""


class IncompleteSeries(Refused):
    """Slices are missing. They may still arrive."""

    def __init__(self, message: str) -> None:
        super().__init__(message, ReasonCode.SERIES_INCOMPLETE)


class DiskFull(SctnodeError):
    def __init__(self) -> None:
        super().__init__("The node's disk is nearly full. Send it again later")


class NoOverlap(Refused):
    def __init__(self) -> None:
        super().__init__(
            "The CBCT does not overlap the patient in the planning CT. Check the REG and the planning CT.",
            ReasonCode.NO_OVERLAP,
        )


class NotAllowed(SctnodeError):
    """The request is understood, and cannot be carried out in the present state."""


class NotFound(NotAllowed):
    """Nothing has that number."""
