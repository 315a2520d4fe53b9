"""A beam's fluence mode, which ARIA can state in a private sequence alone."""

from collections.abc import Iterator

from pydicom import Dataset
from pydicom.values import convert_SQ

from sctnode.dicom.attributes import items, text

VARIAN_SEQUENCE, VARIAN_MODE, VARIAN_MODE_ID = 0x32851000, 0x32851001, 0x32851002
LONGEST_SEQUENCE_BYTES = 1024


def fluence_modes(beam: Dataset) -> set[str]:
    """The names of the beam's non-standard modes, such as FFF. None for a flattened beam."""
    standard = items(beam, "PrimaryFluenceModeSequence")
    stated = [(text(each, "FluenceMode"), text(each, "FluenceModeID")) for each in standard]
    stated += [(_private_text(each, VARIAN_MODE), _private_text(each, VARIAN_MODE_ID)) for each in _varian_items(beam)]
    return {name.upper() for mode, name in stated if mode == "NON_STANDARD" or name.upper() == "FFF"}


def _varian_items(beam: Dataset) -> Iterator[Dataset]:
    value = beam[VARIAN_SEQUENCE].value if VARIAN_SEQUENCE in beam else None
    if isinstance(value, bytes):  # a file of implicit VR does not say that it is a sequence
        if len(value) > LONGEST_SEQUENCE_BYTES:
            raise ValueError("the private fluence mode is longer than any valid one")
        value = convert_SQ(value, is_implicit_VR=True, is_little_endian=True)
    yield from (each for each in value or () if isinstance(each, Dataset))


def _private_text(dataset: Dataset, tag: int) -> str:
    value = dataset[tag].value if tag in dataset else None
    return (value.decode("ascii") if isinstance(value, bytes) else str(value or "")).strip("\0 ")
