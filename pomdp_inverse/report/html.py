"""A document as one self-contained page."""

import base64
import platform
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata, resources

import jinja2

from pomdp_inverse.formats.files import encoded
from pomdp_inverse.report.document import Document, Facts, Picture, Table
from pomdp_inverse.report.pictures import render

_PACKAGES = ("pomdp-inverse", "pyomo", "highspy", "numpy", "pandas")
_MOST_ROWS = 1_000


def render_page(document: Document, command: str = "", images: Mapping[str, bytes] | None = None) -> bytes:
    """`images` holds any pictures that are already drawn, by their keys."""
    versions = ", ".join(
        [*(f"{name} {metadata.version(name)}" for name in _PACKAGES), f"Python {platform.python_version()}"]
    )
    made_by = Facts([*([("Command", command)] if command else []), ("Versions", versions)], "How this page was made")
    # A page can scroll, so it shows the rows that the terminal leaves out.
    sections = [replace(part, shown=_MOST_ROWS) if isinstance(part, Table) else part for part in document.visible]

    def image(picture: Picture) -> str:
        return base64.b64encode((images or {}).get(picture.key) or render(picture.panels)).decode()

    source = (resources.files(__package__) / "page.html.j2").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    named = [(type(section).__name__, section) for section in [*sections, made_by]]
    return encoded(template.render(title=document.title, sections=named, image=image))
