"""Checking a TOML or JSON document against a schema, with one message in the user's own keys."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.files.text import read_text


class Section(BaseModel):
    """A part of a document. A misspelt key is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


SectionT = TypeVar("SectionT", bound=Section)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: its lists or tables are nested too deeply to read.") from None


def check_format(document: dict[str, Any], version: int) -> None:
    found = document.get("format")
    if not isinstance(found, int):
        raise InputError(f"The format version is missing or not a number. Put `format = {version}` at the top.")
    if found != version:
        raise InputError(f"This is format {found!r}, and this release reads format {version}. Upgrade pomdp-inverse.")


def validate(schema: type[SectionT], document: object) -> SectionT:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes the right one "missing"; the misspelling is the better message.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = _existing_path(document, first["loc"])
    if first["type"] == "extra_forbidden":
        fault = str(unknown_name("key", path.pop(), _keys_at(schema, path)))
    elif first["type"] == "missing":
        fault = f"`{first['loc'][-1]}` is missing. Add it."
    else:
        fault = f"{first['msg']}, not {first['input']!r:.60}."
    place = "".join(f", entry {key + 1}" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
    raise InputError(f"{place}: {fault}" if place else fault)


def _existing_path(document: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """Pydantic's location without the names of the union members that it tried."""
    path = []
    for key in location:
        in_list = isinstance(document, list) and isinstance(key, int) and key < len(document)
        if in_list or (isinstance(document, dict) and key in document):
            path.append(key)
            document = document[key]
    return path


def _keys_at(schema: type[Section], path: list[int | str]) -> list[str]:
    root = schema.model_json_schema()

    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return dict(root["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = root
    for key in path:
        if isinstance(key, str) and "items" in node:  # one entry stands in place of a list of them
            node = resolve(node["items"])
        node = resolve(node.get("properties", {}).get(key) or node.get("items") or node["additionalProperties"])
    return list(resolve(node.get("items", node)).get("properties", {}))
