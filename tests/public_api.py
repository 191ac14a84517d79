"""Find every public name of the package, and read its signature and docstring."""

import ast
import enum
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ForwardRef, Literal, get_args, get_origin

import pomdp_inverse

PACKAGE = pomdp_inverse.__name__
NAMED_SECTIONS = ("Args", "Attributes", "Raises")  # each item starts with a name and a colon
SECTIONS = (*NAMED_SECTIONS, "Returns", "Yields")

Kind = Literal["module", "constant", "class", "function", "method", "property"]


@dataclass(frozen=True)
class Entry:
    """One public name.

    Attributes:
        name: The name as it follows `pi.`, such as "blocks.Monotone" or "POMDP.window".
        kind: What it is.
        target: The object. For a method or property, its function. For a constant, the module that exports it.
        takes_self: Whether the function's first parameter is the instance or the class.
        members: A class's public methods and properties.
    """

    name: str
    kind: Kind
    target: Any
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
        Entry(name, "class", cls, members=tuple(_members(cls, name, set(classes)))) for cls, name in classes.items()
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
