"""The results of the checks as a Comprehensive SR."""

from collections.abc import Iterator, Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.inherited import writable
from sctnode.dicom.writing import Images
from sctnode.imaging.findings import Finding
from sctnode.method import METHOD_VERSION

SCHEME = "99SCTNODE"  # the standard has no codes for these checks
_UCUM = {"%": "%", "HU": "[hnsf'U]", "cc": "cm3", "mm": "mm", "slices": "{slices}", "": "1"}
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def report_on(results: Sequence[Finding], images: Images) -> Dataset:
    ours, provenance = images.companion(ComprehensiveSRStorage, "SR", framed=False), images.provenance
    ct, failed = images.referenced, sum(bool(result.problem) for result in results)
    root = sr.ContainerContentItem(_code("Synthetic CT checks"), is_content_continuous=False)
    root.ContentSequence = sr.ContentSequence(
        [
            sr.UIDRefContentItem(codes.DCM.SeriesInstanceUID, ct.series_uid, _CONTAINS),
            sr.ImageContentItem(
                _code("Middle slice"),
                ct.sop_class_uid,
                ct.image_uids[len(ct.image_uids) // 2],
                relationship_type=_CONTAINS,
            ),
            _text("Summary", f"{failed} of the checks failed" if failed else "Every check passed", ours),
            _text("Alignment", provenance.alignment, ours),
            _text("Model SHA-256", provenance.model_hash, ours),
            _text("Method version", str(METHOD_VERSION), ours),
            _text("Commissioned", "yes" if provenance.commissioned else "no", ours),
            *(_group(result, ours) for result in results),
        ]
    )
    # highdicom would decode the patient's name and drop its character set, so it gets none, and ours is set after.
    blank = dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"))
    blank |= dict.fromkeys(("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"))
    series = {"StudyInstanceUID": ct.study_uid, "SeriesInstanceUID": ct.series_uid, "SOPClassUID": ct.sop_class_uid}
    evidence = [item(SOPInstanceUID=uid, **series, **blank) for uid in ct.image_uids]
    report = sr.ComprehensiveSR(
        evidence,
        root,
        ours.SeriesInstanceUID,
        ours.SeriesNumber,
        ours.SOPInstanceUID,
        1,
        is_complete=True,
        is_final=True,
    )
    report.pop("SpecificCharacterSet", None)
    report.update(ours)
    return report


def _code(meaning: str) -> Code:
    return Code(meaning.upper().replace(" ", "_")[:16], SCHEME, meaning)


def _text(meaning: str, value: str, report: Dataset) -> sr.TextContentItem:
    return sr.TextContentItem(_code(meaning), writable(value, report), _CONTAINS)


def _group(result: Finding, report: Dataset) -> sr.ContainerContentItem:
    group = sr.ContainerContentItem(_code("Check"), is_content_continuous=False, relationship_type=_CONTAINS)
    group.ContentSequence = sr.ContentSequence(list(_entries(result, report)))
    return group


def _entries(result: Finding, report: Dataset) -> Iterator[sr.ContentItem]:
    reported = result.value is not None and result.limit is None
    yield _text("Name", result.check, report)
    yield _text("Outcome", "failed" if result.problem else "reported" if reported else "passed", report)
    unit = Code(_UCUM[result.unit], "UCUM", result.unit or "no units")
    for meaning, number in (
        ("Value", result.value),
        ("Lower limit" if result.at_least else "Upper limit", result.limit),
    ):
        if number is not None:
            yield sr.NumContentItem(_code(meaning), round(float(number), 3), unit, relationship_type=_CONTAINS)
    if result.problem:
        yield _text("Reason", result.problem, report)
