"""Reading attributes that may be absent or empty, in classic and in enhanced images alike, and making items."""

from collections.abc import Iterator, Sequence

from pydicom import Dataset
from pydicom.multival import MultiValue


def texts(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    value = dataset.get(keyword)
    if value is None or value == "":
        return ()
    return tuple(str(part).strip() for part in (value if isinstance(value, MultiValue | list) else [value]))


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(texts(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    return tuple(float(part) for part in texts(dataset, keyword))


def items(dataset: Dataset, *path: str) -> Iterator[Dataset]:
    """Every item at the end of a path of nested sequences."""
    for each in dataset.get(path[0]) or ():
        yield from items(each, *path[1:]) if path[1:] else [each]


def per_frame(dataset: Dataset, functional_group: str) -> Sequence[Dataset]:
    """For each frame, the dataset that holds a functional group's attributes. A classic image holds its own."""
    frames = dataset.get("PerFrameFunctionalGroupsSequence")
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
