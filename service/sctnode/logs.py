"""Logging for the node's processes."""

import logging


def log_to_stderr(level: int = logging.INFO) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)-7s %(name)s: %(message)s")
    logging.getLogger("sctnode").setLevel(level)
    # pydicom's warnings quote the values that they dislike, which can be a patient's name.
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").addFilter(lambda record: "pydicom" not in record.getMessage())
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    # Our own messages say the same once, with the job or the peer that it concerns.
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)
