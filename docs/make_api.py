"""Build the API reference from the package's signatures and docstrings.

Run `python docs/make_api.py` to rewrite docs/api.md.
"""

import ast
import enum
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ForwardRef, Literal, get_args, get_origin

import pomdp_inverse

PAGE = Path(__file__).with_name("api.md")
PACKAGE = pomdp_inverse.__name__
# In the page's order. A name belongs to the longest of these packages that holds its defining module.
TOPICS = {
    "process": "Models and policies",
    "forward": "Forward solves",
    "inverse": "Inverse programs",
    "inverse.objectives": "Objectives",
    "inverse.blocks": "Blocks",
    "inverse.rivals": "Rivals",
    "solvers": "Solvers",
    "studies": "Studies",
    "learning": "Learning",
    "report.plots": "Plots",
    "formats": "Files",
    "report": "Files",
    "errors": "Errors",
}
OTHER_TOPIC = "Other"
NAMED_SECTIONS = ("Args", "Attributes", "Raises")  # each item starts with a name and a colon
SECTIONS = (*NAMED_SECTIONS, "Returns", "Yields")
INTRODUCTION = """\
# API reference

After `import pomdp_inverse as pi`, each name below is an attribute of `pi`, such as `pi.load` or `pi.blocks.Monotone`.
A class shown without a signature is one that you receive from a function or method.

This page is generated from the docstrings by `python docs/make_api.py`."""

Kind = Literal["module", "constant", "class", "function", "method", "property"]


@dataclass(frozen=True)
class Entry:
    """One public name.

    Attributes:
        name: The name as the page shows it, such as "blocks.Monotone" or "POMDP.window".
        kind: What it is.
        target: The object. For a method or property, its function. For a constant, the module that exports it.
        is_exported: False for a class that is public only because something returns it.
        takes_self: Whether the function's first parameter is the instance or the class.
        members: A class's public methods and properties.
    """

    name: str
    kind: Kind
    target: Any
    is_exported: bool = True
    takes_self: bool = False
    members: tuple["Entry", ...] = ()


@dataclass(frozen=True)
class Docstring:
    """A Google-style docstring: its free text, and each section's items as (name, description)."""

    text: str
    sections: dict[str, list[tuple[str, str]]]

    def names(self, section: str) -> list[str]:
        """The names that a section describes. One item may describe several, as in "x, y: The axes."."""
        return [name.strip(" *") for names, _ in self.sections.get(section, []) for name in names.split(",")]


# Finding the public API


def public_api() -> list[Entry]:
    """The exported names, and the project's classes that they return, directly or through methods."""
    exported = list(_exported())
    classes = {entry.target: entry.name for entry in exported if entry.kind == "class"}
    exported_classes = set(classes)
    pending = list(exported)
    while pending:
        entry = pending.pop()
        if entry.kind == "class":
            pending += _members(entry.target, entry.name, exported_classes)
        elif entry.kind in ("function", "method", "property"):
            annotation = inspect.signature(entry.target).return_annotation
            for returned in _classes_in(annotation, sys.modules[entry.target.__module__]):
                if returned not in classes:
                    classes[returned] = returned.__name__
                    pending.append(Entry(returned.__name__, "class", returned))
    return [entry for entry in exported if entry.kind != "class"] + [
        Entry(name, "class", cls, cls in exported_classes, members=tuple(_members(cls, name, set(classes))))
        for cls, name in classes.items()
    ]


def _exported() -> Iterator[Entry]:
    for name in dir(pomdp_inverse):
        if name.startswith("_"):
            continue
        value = getattr(pomdp_inverse, name)
        yield _entry(name, value, pomdp_inverse)
        if inspect.ismodule(value):
            for inner in _names_of(value):
                yield _entry(f"{name}.{inner}", getattr(value, inner), value)


def _names_of(module: ModuleType) -> list[str]:
    """The module's `__all__`, or else the public functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return list(module.__all__)
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return [name for name in defined if not name.startswith("_")]


def _entry(name: str, value: Any, exporter: ModuleType) -> Entry:
    if inspect.ismodule(value):
        return Entry(name, "module", value)
    if inspect.isclass(value):
        return Entry(name, "class", value)
    if inspect.isfunction(inspect.unwrap(value)):
        return Entry(name, "function", value)
    return Entry(name, "constant", exporter)


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == PACKAGE


def _members(cls: type, class_name: str, public: set[type]) -> Iterator[Entry]:
    """Public methods and properties, own and inherited, except those that a public base class already has."""
    public_bases = [base for base in cls.__mro__[1:] if base in public]
    names = dict.fromkeys(name for owner in cls.__mro__ if _is_ours(owner) for name in vars(owner))
    for name in names:
        if name.startswith("_") or any(hasattr(base, name) for base in public_bases):
            continue
        member, label = inspect.getattr_static(cls, name), f"{class_name}.{name}"
        if isinstance(member, property):
            yield Entry(label, "property", member.fget, takes_self=True)
        elif isinstance(member, cached_property):
            yield Entry(label, "property", member.func, takes_self=True)
        elif isinstance(member, classmethod | staticmethod):
            yield Entry(label, "method", member.__func__, takes_self=isinstance(member, classmethod))
        elif inspect.isfunction(inspect.unwrap(member)):
            yield Entry(label, "method", member, takes_self=True)


def _classes_in(annotation: Any, module: ModuleType) -> Iterator[type]:
    """The project's classes that an annotation written in `module` mentions."""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        for name in re.findall(r"\w+", annotation):
            found = _look_up(name, module)
            if not isinstance(found, str):
                yield from _classes_in(found, module)
    elif inspect.isclass(annotation):
        if _is_ours(annotation):
            yield annotation
    elif get_origin(annotation) not in (None, Literal):
        for part in (get_origin(annotation), *get_args(annotation)):
            yield from _classes_in(part, module)


def _look_up(name: str, module: ModuleType) -> Any:
    """What a name means in a module, even if the module imports it only for type checking."""
    if hasattr(module, name):
        return getattr(module, name)
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(PACKAGE):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return getattr(import_module(node.module), alias.name, None)
    return None


# Reading signatures and docstrings


def parameters(entry: Entry) -> list[inspect.Parameter]:
    """What a caller passes to a function, a method or a class's constructor."""
    if entry.kind in ("module", "constant") or (entry.kind == "class" and not _has_constructor(entry.target)):
        return []
    found = list(inspect.signature(entry.target).parameters.values())
    return found[1:] if entry.takes_self else found


def _has_constructor(cls: type) -> bool:
    """False where the constructor is Python's own, whose signature changes between versions."""
    if issubclass(cls, enum.Enum) or getattr(cls, "_is_protocol", False):
        return False
    return any(_is_ours(owner) and {"__init__", "__new__"} & set(vars(owner)) for owner in cls.__mro__)


def docstring(entry: Entry) -> Docstring:
    """The entry's own docstring, never an inherited one. A constant's is its item under the module's Attributes."""
    text = entry.target.__doc__ or ""
    if entry.kind == "constant":
        attributes = dict(parse_docstring(text).sections.get("Attributes", []))
        return Docstring(attributes.get(entry.name.rpartition(".")[2], ""), {})
    if entry.kind == "class" and text.startswith(f"{entry.target.__name__}("):
        text = ""  # a dataclass without a docstring is given its signature as one
    return parse_docstring(text)


def parse_docstring(text: str) -> Docstring:
    prose: list[str] = []
    bodies: dict[str, list[str]] = {}
    current = prose
    for line in inspect.cleandoc(text).splitlines():
        if line.endswith(":") and line[:-1] in SECTIONS:
            current = bodies.setdefault(line[:-1], [])
            continue
        if line and not line.startswith(" "):
            current = prose
        current.append(line)
    return Docstring("\n".join(prose).strip(), {title: _items(title, lines) for title, lines in bodies.items()})


def _items(title: str, lines: list[str]) -> list[tuple[str, str]]:
    body = textwrap.dedent("\n".join(lines)).strip()
    if not body:
        return []
    if title not in NAMED_SECTIONS:
        return [("", " ".join(body.split()))]
    items = (item.partition(":") for item in re.split(r"\n(?=\S)", body))
    return [(name, " ".join(description.split())) for name, _, description in items]


# Writing the page


def signature(entry: Entry) -> str:
    """The call, without type annotations."""
    plain = []
    for parameter in parameters(entry):
        default = parameter.empty if parameter.default is parameter.empty else _Verbatim(_literal(parameter.default))
        plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return f"{entry.name}{inspect.Signature(plain)}"


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _literal(value: object) -> str:
    """A default as it would be typed, or "..." for one whose repr could differ between runs or Python versions."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, str):
        return repr(value) if '"' in value else f'"{repr(value)[1:-1]}"'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    if type(value) is tuple:
        return f"({', '.join(map(_literal, value))}{',' if len(value) == 1 else ''})"
    return "..."


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is written, apart from its code spans."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else re.sub(r"([*<$])", r"\\\1", part) for part in parts)


def _prose(text: str) -> Iterator[str]:
    """Paragraphs. Indented or fenced ones, such as equations and examples, become plain text blocks."""
    for number, part in enumerate(re.split(r"^ *```.*\n?", text, flags=re.MULTILINE)):
        if number % 2 == 1:
            yield _text_block(part)
            continue
        paragraphs = [paragraph for paragraph in re.split(r"\n\n+", part.strip("\n")) if paragraph]
        for is_indented, run in itertools.groupby(paragraphs, key=lambda paragraph: paragraph.startswith(" ")):
            joined = "\n\n".join(run)
            yield _text_block(joined) if is_indented else _escaped(joined)


def _text_block(text: str) -> str:
    return f"```text\n{textwrap.dedent(text).rstrip()}\n```"


def _body(entry: Entry) -> list[str]:
    found = docstring(entry)
    blocks = list(_prose(found.text))
    for title, items in found.sections.items():
        if entry.kind == "module" and title == "Attributes":
            continue  # its constants have entries of their own
        lines = [f"- `{name}`: {_escaped(text)}" if name else f"- {_escaped(text)}" for name, text in items]
        blocks.append("\n".join([f"{title}:", *lines]))
    return blocks


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def _render(entry: Entry, class_names: dict[type, str]) -> list[str]:
    blocks = [f"### `{entry.name}`"]
    if entry.kind == "function" or (entry.kind == "class" and entry.is_exported):
        blocks.append(f"`{signature(entry)}`")
    blocks += _body(entry)
    if entry.kind == "class":
        bases = [class_names[base] for base in entry.target.__mro__[1:] if base in class_names]
        if bases:
            blocks.append(f"A subclass of [`{bases[0]}`](#{_anchor(bases[0])}).")
    properties = [member for member in entry.members if member.kind == "property"]
    if properties:
        blocks.append("\n".join(["Properties:", *map(_property_item, properties)]))
    for member in entry.members:
        if member.kind == "method":
            blocks += [f"#### `{signature(member)}`", *_body(member)]
    return blocks


def _property_item(member: Entry) -> str:
    description = textwrap.indent("\n\n".join(_body(member)), "  ").lstrip()
    return f"- `{member.name.rpartition('.')[2]}`: {description}".rstrip()


def topic(entry: Entry) -> str:
    module = entry.target.__name__ if inspect.ismodule(entry.target) else entry.target.__module__
    packages = [package for package in TOPICS if f"{module}.".startswith(f"{PACKAGE}.{package}.")]
    return TOPICS[max(packages, key=len)] if packages else OTHER_TOPIC


def _place(entry: Entry) -> tuple[str, bool, str]:
    """Top-level names and the classes that they return come first, then each module with its names."""
    module = entry.name if entry.kind == "module" else entry.name.rpartition(".")[0]
    return module, not entry.is_exported, entry.name


def page() -> str:
    """The text of docs/api.md."""
    entries = sorted(public_api(), key=_place)
    class_names = {entry.target: entry.name for entry in entries if entry.kind == "class"}
    used = {topic(entry) for entry in entries}
    titles = [title for title in dict.fromkeys([*TOPICS.values(), OTHER_TOPIC]) if title in used]
    blocks = [INTRODUCTION, "\n".join(f"- [{title}](#{_anchor(title)})" for title in titles)]
    for title in titles:
        blocks.append(f"## {title}")
        for entry in entries:
            if topic(entry) == title:
                blocks += _render(entry, class_names)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
