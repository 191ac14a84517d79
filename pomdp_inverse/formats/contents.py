"""Recognising what a file or folder holds, so that an output does not take the place of something else."""

import io
import json
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pomdp_inverse.process.limits import MAX_FILE_BYTES

RESULT = "a saved result"
POLICY = "a saved policy"
CONVERTED = "a converted model"
WORKBOOK = "a workbook"

_MODEL = "a model or a spec"
_CONVERTED_HEADER = re.compile(rb"# .*\. Read it with a horizon of \d+\.\r?\n")
_KINDS_BY_SUFFIX = {
    r"\.toml": _MODEL,
    r"\.(pomdp|mdp)": "a model",
    r"\.(pg|alpha)\d*": "a solution from pomdp-solve",
    r"\.py": "Python code",
    r"\.xls[xm]": WORKBOOK,
}


@dataclass(frozen=True)
class Study:
    """A kind of folder that one command looks after. Its `manifest` is a JSON file that has the key `key`."""

    name: str
    manifest: str
    key: str
    files: tuple[str, ...]  # patterns of its other files, from its folder

    def owns(self, name: Path) -> bool:
        patterns = (self.manifest, *self.files)
        return any(len(Path(pattern).parts) == len(name.parts) and name.match(pattern) for pattern in patterns)


SWEEP = Study("a sweep", "study.json", "programs", ("results.csv", "rewards.csv"))
REPRODUCTION = Study("a reproduction", "reproduction.json", "answer", ("index.html", "tables/*", "figures/*", "work/*"))
LEARNING = Study("a run of learn", "learned.json", "estimates", ("index.html", "model.toml", "*.csv"))
_STUDIES = (SWEEP, REPRODUCTION, LEARNING)
_KINDS_BY_KEY = {"epochs": POLICY, "status": RESULT, **{study.key: f"part of {study.name}" for study in _STUDIES}}


def kind_of(content: bytes) -> str | None:
    """Which of our own kinds of file `content` is, in words; or None."""
    if _CONVERTED_HEADER.match(content):
        return CONVERTED
    document = _json(content)
    if "format" not in document:
        return None
    return next((kind for key, kind in _KINDS_BY_KEY.items() if key in document), None)


def kind_of_file(path: Path) -> str | None:
    """What an existing file holds, in words; or None for one that is empty or means nothing to us."""
    content = _read(path)
    if not content:
        return None
    if kind := kind_of(content):
        return kind
    if model := _model_that_names(path):
        return f"the table of the model {model.name}"
    if "format" in _toml(content):
        return _MODEL
    return next((kind for suffix, kind in _KINDS_BY_SUFFIX.items() if re.fullmatch(suffix, path.suffix.lower())), None)


def sheets_of(workbook: bytes) -> list[str] | None:
    """The names of a workbook's sheets, or None where it cannot be opened."""
    import openpyxl  # slow to import

    try:
        return openpyxl.load_workbook(io.BytesIO(workbook), read_only=True).sheetnames
    except Exception:  # a damaged or encrypted workbook fails in the zip, XML or openpyxl layer
        return None


def study_in(folder: Path) -> Study | None:
    """The kind of study that `folder` holds, if any."""
    for study in _STUDIES:
        manifest = folder / study.manifest
        if (
            os.access(manifest, os.R_OK)
            and manifest.is_file()
            and {"format", study.key} <= _json(_read(manifest)).keys()
        ):
            return study
    return None


def study_owning(path: Path) -> tuple[Study, Path] | None:
    """The study, and its folder, that `path` belongs to. A study that is not finished may not have written it yet."""
    for folder in path.parents[:2]:
        study = study_in(folder)
        if study and study.owns(path.relative_to(folder)):
            return study, folder
    return None


def _model_that_names(path: Path) -> Path | None:
    for model in path.parent.glob("*.toml"):
        try:
            tables = _toml(_read(model))["table"]
            files = [model.parent / table["file"] for table in (tables if isinstance(tables, list) else [tables])]
            if any(file.exists() and file.samefile(path) for file in files):
                return model
        except (KeyError, TypeError, OSError, ValueError):
            continue  # it is not a model with a table
    return None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_FILE_BYTES))


def _json(content: bytes) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _toml(content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return {}
