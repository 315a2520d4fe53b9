"""Logging for the node's processes, as lines of text or of JSON."""

import json
import logging
import os
import re
import traceback
import warnings
from datetime import UTC, datetime
from typing import Any

from sctnode.errors import SctnodeError
from sctnode.reasons import ReasonCode

FORMAT_VARIABLE = "SCTNODE_LOG_FORMAT"
# Any other exception's message can quote the value of a header.
QUOTABLE = (SctnodeError, OSError, MemoryError, ImportError)


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(name)s: %(message)s")

    def formatException(self, ei: Any) -> str:  # noqa: ANN401
        chain: list[BaseException] = []
        error = ei[1]
        while error is not None and error not in chain:
            chain.append(error)
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return "\nThat led to:\n".join(map(_described, reversed(chain)))


class JsonFormatter(TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        job = re.match(r"Job (\d+)\b", message)  # as every message about a job starts
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "job_id": int(job[1]) if job else None,
            "message": message,
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})


def keep_warnings_private() -> None:
    """Silence pydicom's warnings, which quote the values that they object to. Those can be the patient's."""
    warnings.filterwarnings("ignore", module="pydicom")


def use_log_format(name: str) -> None:
    """Set the format through the environment, so that it holds for every process that this one starts."""
    os.environ[FORMAT_VARIABLE] = name


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if os.environ.get(FORMAT_VARIABLE) == "json" else TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("sctnode").setLevel(level)
    # pydicom's warnings quote the values that they dislike, which can be a patient's name.
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").addFilter(lambda record: "pydicom" not in record.getMessage())
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    # Our own messages say the same once, with the job or the peer that it concerns.
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)


def internal_error(error: Exception, what: str) -> SctnodeError:
    """Log the traceback of a bug in `what`, and return the error to show. That names only the exception's type."""
    logging.getLogger(__name__).error("%s ended in an internal error", what, exc_info=error)
    message = f"Internal error ({type(error).__name__}). Report it, with the traceback in the log."
    return SctnodeError(message, ReasonCode.INTERNAL_ERROR)


def _described(error: BaseException) -> str:
    places = "".join(traceback.format_tb(error.__traceback__))
    said = f": {error}" if isinstance(error, QUOTABLE) or str(error).startswith("CUDA") else ""
    return f"Traceback (most recent call last):\n{places}{type(error).__name__}{said}"
