"""Adding structures to an RTSTRUCT."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from sctnode.dicom.attributes import item
from sctnode.dicom.references import STUDY_CLASS, Referenced
from sctnode.imaging.contours import Points, outlines
from sctnode.imaging.volume import Grid, Mask

ImageAt = Callable[[Points], Dataset | None]  # a reference to the image that a contour lies on


@dataclass(frozen=True, eq=False)
class Roi:
    name: str
    kind: str
    polygons: Sequence[Points]
    colour: tuple[int, ...] = (255, 0, 0)
    description: str = ""

    @staticmethod
    def around(mask: Mask, grid: Grid, least_mm2: float = 0) -> list[Points]:
        return [polygon for index, image in enumerate(mask) for polygon in outlines(image, grid, index, least_mm2)]


def start_rois(structures: Dataset, images: Referenced) -> None:
    """List every slice of the series, and no structure yet."""
    series = item(SeriesInstanceUID=images.series_uid, ContourImageSequence=images.items())
    study = item(ReferencedSOPClassUID=STUDY_CLASS, ReferencedSOPInstanceUID=images.study_uid)
    study.RTReferencedSeriesSequence = [series]
    frame = item(FrameOfReferenceUID=images.frame_uid, RTReferencedStudySequence=[study])
    structures.ReferencedFrameOfReferenceSequence = [frame]
    structures.StructureSetROISequence, structures.ROIContourSequence = [], []
    structures.RTROIObservationsSequence = []


def add_roi(structures: Dataset, number: int, drawn: Roi, frame_uid: str, image_at: ImageAt | None = None) -> None:
    roi = item(ROINumber=number, ReferencedFrameOfReferenceUID=frame_uid, ROIName=drawn.name)
    roi.ROIDescription, roi.ROIGenerationAlgorithm = drawn.description, "AUTOMATIC"
    drawing = item(ReferencedROINumber=number, ROIDisplayColor=list(drawn.colour))
    if drawn.polygons:
        drawing.ContourSequence = [contour_item("CLOSED_PLANAR", points, image_at) for points in drawn.polygons]
    observation = item(ObservationNumber=number, ReferencedROINumber=number)
    observation.RTROIInterpretedType, observation.ROIInterpreter = drawn.kind, None
    structures.StructureSetROISequence.append(roi)
    structures.ROIContourSequence.append(drawing)
    structures.RTROIObservationsSequence.append(observation)


def contour_item(geometric_type: str, points: Points, image_at: ImageAt | None) -> Dataset:
    contour = item(ContourGeometricType=geometric_type, NumberOfContourPoints=len(points))
    if image_at and (image := image_at(points)):
        contour.ContourImageSequence = [image]
    # Left as encoded text, which pydicom would otherwise check and format number by number.
    tag, value = Tag("ContourData"), contour_data(points)
    contour[tag] = RawDataElement(tag, "DS", len(value), value, 0, True, True)
    contour.set_original_encoding(True, True, "iso8859")
    return contour


def contour_data(points: Points) -> bytes:
    value = "\\".join(map(str, (points.round(3) + 0.0).ravel().tolist())).encode()
    return value + b" " * (len(value) % 2)
