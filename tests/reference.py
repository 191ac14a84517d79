"""What the API reference documents, according to the `:::` lines of its pages."""

import inspect
import pkgutil
import re
from pathlib import Path

PAGES = Path(__file__).parents[1] / "docs" / "reference" / "api"


def directives():
    """The dotted path on each `:::` line."""
    texts = [page.read_text("utf-8") for page in sorted(PAGES.glob("*.md"))]
    return [path for text in texts for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)]


def type_aliases():
    table = (PAGES / "toolkit.md").read_text("utf-8").partition("## Type aliases")[2]
    return [name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", cell)]


def documented():
    """The dotted path of all that the reference documents. A module brings the members of its `__all__` with it."""
    found = {*directives(), *(f"pomdp_inverse.{name}" for name in type_aliases())}
    for path in directives():
        if inspect.ismodule(target := pkgutil.resolve_name(path)):
            found.update(f"{path}.{name}" for name in target.__all__)
    return found
