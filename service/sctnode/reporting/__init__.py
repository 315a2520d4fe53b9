"""HTML pages that stand alone: no script, and nothing fetched. Templates extend `page.html`."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import metadata
from io import BytesIO
from typing import TYPE_CHECKING

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """A titled table of text. Each row's first cell names it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked_rows: Collection[int] = ()  # those that need the reader's attention


def image_file(figure: "Figure", kind: str) -> bytes:
    file = BytesIO()
    figure.savefig(file, format=kind, pil_kwargs={"quality": 92})
    return file.getvalue()


def as_uri(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def data_uri(figure: "Figure", kind: str = "png") -> str:
    """The figure as the source of an `img`. `jpeg` keeps a page of CT slices small."""
    return as_uri(image_file(figure, kind), kind)


def render(package: str, template: str, **values: object) -> str:
    """Fill in a template from that package's `templates` folder."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader(__name__)])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return pages.get_template(template).render(values, version=metadata.version("sctnode"), now=datetime.now())
