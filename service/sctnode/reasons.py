"""Stable codes for why a job is held, flagged or has failed. The wording of a reason may change; its code does not."""

import re
from enum import StrEnum


class ReasonCode(StrEnum):
    """Each has its entry in docs/runbook.md."""

    # Held before the conversion
    PLANNING_CT_MISSING = "planning-ct-missing"
    NO_PATIENT_ID = "no-patient-id"
    OTHER_PATIENT = "other-patient"
    AMBIGUOUS_PLANNING_CT = "ambiguous-planning-ct"
    NO_RECENT_PLANNING_CT = "no-recent-planning-ct"
    ARCHIVE_SILENT = "archive-silent"
    PLANNING_CT_INCOMPLETE = "planning-ct-incomplete"
    BURST_OF_OLD_CBCTS = "burst-of-old-cbcts"

    # Held for review, beside the checks
    SLICES_MAY_BE_MISSING = "slices-may-be-missing"
    UNKNOWN_SCANNER = "unknown-scanner"
    REPLACES_SENT_VERSION = "replaces-sent-version"
    RESTORED_FROM_BACKUP = "restored-from-backup"
    NOT_COMMISSIONED = "not-commissioned"
    NOT_COVERED = "not-covered"
    SELF_TEST_FAILED = "self-test-failed"
    METHOD_CHANGED = "method-changed"
    NO_DESTINATION = "no-destination"
    DESTINATION_CHANGED = "destination-changed"
    MODEL_WITHDRAWN = "model-withdrawn"

    # Flagged after it was sent
    INPUTS_IN_DOUBT = "inputs-in-doubt"

    # Failed on its scans
    SERIES_INCOMPLETE = "series-incomplete"
    STORED_COPY_DAMAGED = "stored-copy-damaged"
    FILE_DAMAGED = "file-damaged"
    PATIENT_MISMATCH = "patient-mismatch"
    NO_OVERLAP = "no-overlap"
    REG_UNUSABLE = "reg-unusable"
    NOT_CT_VALUES = "not-ct-values"
    GEOMETRY_UNUSABLE = "geometry-unusable"
    ATTRIBUTES_MISSING = "attributes-missing"
    OVER_A_LIMIT = "over-a-limit"
    WRONG_SERIES = "wrong-series"
    SCANS_SWAPPED = "scans-swapped"
    WRONG_PATH = "wrong-path"

    # Failed in the node
    NO_WORKER = "no-worker"
    WORKER_DIED = "worker-died"
    OUT_OF_MEMORY = "out-of-memory"
    GPU_FAILED = "gpu-failed"
    STORAGE_FAILED = "storage-failed"
    MODEL_DAMAGED = "model-damaged"
    MODEL_OUTPUT_INVALID = "model-output-invalid"
    NOT_DELIVERED = "not-delivered"
    INTERNAL_ERROR = "internal-error"

    def tag(self, text: str) -> str:
        """The text as a job's reason, ending in the code to look up."""
        return f"{text} [{self}]"


def untagged(reason: str) -> str:
    return re.sub(r" \[[a-z-]+\]$", "", reason)
