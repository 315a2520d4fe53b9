"""Reading attributes that may be absent or empty, in classic and in enhanced images alike, and making items."""

from collections.abc import Iterator, Sequence

from pydicom import Dataset
from pydicom.datadict import DicomDictionary, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence as DicomSequence
from pydicom.tag import BaseTag

MAX_VALUE_BYTES = 65_536
PLAIN_VRS = frozenset({"UI", "CS", "DS", "IS", "DA", "TM", "DT", "LO", "SH", "PN"})
ESCAPE = b"\x1b"  # switches to another character set


def texts(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    tag = keyword_dict[keyword]
    element = dataset.get_item(BaseTag(tag), keep_deferred=True)
    if element is None:
        return ()
    if isinstance(element, RawDataElement):
        if element.length > MAX_VALUE_BYTES:
            raise ValueError(f"{keyword} is longer than any valid value")
        raw, vr = element.value, element.VR or DicomDictionary[tag][0]
        # pydicom takes ten times as long over these, and they are most of a header.
        if raw and vr in PLAIN_VRS and raw.isascii() and ESCAPE not in raw:
            joined = raw.decode().rstrip("\0 ")
            return tuple(part.rstrip("\0 ").strip() for part in joined.split("\\")) if joined else ()
    value = dataset.get(keyword)
    if value is None or value == "":
        return ()
    return tuple(str(part).strip() for part in (value if isinstance(value, MultiValue | list) else [value]))


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(texts(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    return tuple(float(part) for part in texts(dataset, keyword))


def integer(dataset: Dataset, keyword: str, default: int | None = None) -> int:
    """The attribute's one value. Raises ValueError if it has several, or has none and there is no default."""
    values = numbers(dataset, keyword)
    if not values and default is not None:
        return default
    (value,) = values
    return int(value)


def _sequence(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    # pydicom would find out that it is absent by way of two exceptions.
    if keyword_dict[keyword] not in dataset.keys() or not (value := dataset.get(keyword)):  # noqa: SIM118
        return ()
    if not isinstance(value, DicomSequence):
        raise ValueError(f"{keyword} is not a sequence")
    return value


def items(dataset: Dataset, *path: str) -> Iterator[Dataset]:
    """Every item at the end of a path of nested sequences."""
    for each in _sequence(dataset, path[0]):
        yield from items(each, *path[1:]) if path[1:] else [each]


def per_frame(dataset: Dataset, functional_group: str) -> Sequence[Dataset]:
    """For each frame, the dataset that holds a functional group's attributes. A classic image holds its own."""
    frames = _sequence(dataset, "PerFrameFunctionalGroupsSequence")
    if not frames:
        return [dataset]
    shared = next(items(dataset, "SharedFunctionalGroupsSequence", functional_group), dataset)
    return [next(items(frame, functional_group), shared) for frame in frames]


def item(**attributes: object) -> Dataset:
    """A new dataset, by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
