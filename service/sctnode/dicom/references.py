"""A series as other objects refer to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from sctnode.dicom.attributes import item
from sctnode.dicom.headers import Header

STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, but still what an RTSTRUCT names a study by


@dataclass(frozen=True)
class Referenced:
    study_uid: str
    series_uid: str
    frame_uid: str
    sop_class_uid: str
    image_uids: tuple[str, ...]

    @classmethod
    def of(cls, headers: Sequence[Header]) -> "Referenced":
        first, uids = headers[0], tuple(header.sop_instance_uid for header in headers)
        return cls(first.study_uid, first.series_uid, first.frame_uid, first.sop_class_uid, uids)

    def image(self, index: int) -> Dataset:
        return item(ReferencedSOPClassUID=self.sop_class_uid, ReferencedSOPInstanceUID=self.image_uids[index])

    def items(self) -> list[Dataset]:
        return [self.image(index) for index in range(len(self.image_uids))]
