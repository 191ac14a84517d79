"""From the cells of a table of visits to names and start beliefs."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.table import AmbiguousNumber, Table, is_number
from pomdp_inverse.learning.risk import NO_BIRTHS, OutsideDomain, gail, gail_relative_risks, plcom2012, require
from pomdp_inverse.learning.spec import Coding, Spec, Visits
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.beliefs import parse_belief

_WORDS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0, "unknown": np.nan, "?": np.nan}
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+[1-9]\d")  # as a spreadsheet shows a long number


def code_of(table: Table, cell: str) -> object:
    """What a cell is matched by: its number, so that 4 and 4.0 are one code, or else its text in any case."""
    try:
        return table.number(cell)
    except AmbiguousNumber:
        raise
    except InputError:
        return _folded(cell)


def decode(table: Table, coding: Coding, names: Sequence[str]) -> tuple[Bools, Bools]:
    """[row, name]: the names that each cell stands for, which are none if it is missing; and the unknown codes."""
    assert coding.column is not None
    coded = {spec_code(code) for code in coding.codes}
    spellings = {name: [name] for name in names if not coding.bins and spec_code(name) not in coded} | coding.codes
    alike: dict[object, list[str]] = {}
    for spelling in spellings:
        alike.setdefault(spec_code(spelling), []).append(spelling)

    def meaning(cell: str) -> list[str] | None:
        if not cell:
            return coding.blank
        if cell in spellings:
            return spellings[cell]
        code = code_of(table, cell)
        if code not in alike:
            return binned(code, coding)
        first, *others = alike[code]
        if rivals := [other for other in others if spellings[other] != spellings[first]]:
            raise InputError(f"{cell!r} could be {first!r} or {rivals[0]!r}. Spell it as one of them.")
        return spellings[first]

    numbers, cells = pd.factorize(np.array(table.texts(coding.column, alike), dtype=object))
    meanings = []
    for cell, row in zip(cells, np.unique(numbers, return_index=True)[1], strict=True):
        with located(table.place(row, coding.column)):
            meanings.append(meaning(cell))
    if all(found is None for found, cell in zip(meanings, cells, strict=True) if cell) and any(cells):
        example = next(cell for cell in cells if cell)
        raise InputError(
            f"{table.path}: the spec knows no code of the column {coding.column}, which holds {example!r}. "
            "Add `codes` or `bins`."
        )
    sets = np.array([np.isin(names, found or []) for found in meanings])
    return sets[numbers], np.array([found is None for found in meanings])[numbers]


def spec_code(code: str) -> object:
    """The same for a code in the spec, where a number has a decimal point."""
    try:
        return float(code) if is_number(code) else _folded(code)
    except ValueError:
        return _folded(code)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def label_key(label: str) -> str:
    """What the spellings of one person or group share. Not a float, which would confuse long ids, and 1.1 with 1.10."""
    return re.sub(r"^0+(?=\d)", "", _without_decimals(_folded(label)))


def _without_decimals(label: str) -> str:
    return re.sub(r"^(\d+)[.,]00?$", r"\1", label)


def one_spelling_each(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the one spelling that stands for all that are like it, whatever the order of the rows."""
    chosen: dict[str, str] = {}
    return {label: chosen.setdefault(label_key(label), label) for label in sorted(set(labels))}


def people(table: Table, visits: Visits) -> list[str]:
    """Each row's person. 7.0 is 7, but some registries tell p7 from P7, or 007 from 7, so the spec must say."""
    cells = table.texts(visits.person)

    def place(cell: str) -> str:
        return f"{table.place(cells.index(cell), visits.person)}: {cell!r}"

    if rounded := next(filter(_ROUNDED_ID.fullmatch, dict.fromkeys(cells)), None):
        raise InputError(f"{place(rounded)} has lost its last digits, so it may be several people. Save ids as text.")
    if visits.alike_ids == "different people":
        return cells
    spellings = one_spelling_each(cells)
    for cell, chosen in spellings.items():
        if visits.alike_ids is None and _without_decimals(cell) != _without_decimals(chosen):
            raise InputError(
                f"{place(cell)} may be the same person as {chosen!r} on line {table.lines[cells.index(chosen)]}. Set "
                'visits.alike_ids to "same person" or "different people".'
            )
    return [spellings[cell] for cell in cells]


def binned(value: object, coding: Coding) -> list[str] | None:
    reached = [(low, name) for name, low in coding.bins.items() if isinstance(value, float) and value >= low]
    return [max(reached)[1]] if reached else None


def start_beliefs(table: Table, spec: Spec, rows: Ints) -> Floats | None:
    """Each person's belief before their first visit, from the row of that visit."""
    if (start := spec.start) is None:
        return None
    models: dict[str, Callable[..., Any]] = {"column": _given_risk, "gail": gail, "plcom2012": plcom2012}
    parameters = dict(inspect.signature(models[start.model]).parameters)
    if parameters.pop("factors", None):
        parameters = {**inspect.signature(gail_relative_risks).parameters, **parameters}
    with located("start.inputs"):
        if unknown := [name for name in start.inputs if name not in parameters]:
            raise unknown_name("input", unknown[0], parameters)
        if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in start.inputs]:
            raise InputError(f"{start.model} also needs: {', '.join(missing)}.")
    inputs = {name: _input(table, name, given, rows) for name, given in start.inputs.items()}
    try:
        belief = start.multiplier * np.broadcast_to(models[start.model](**inputs), rows.shape)
        require(belief < 1, "multiplier x risk must stay below 1")
    except OutsideDomain as error:
        raise InputError(f"{table.path}, line {table.lines[rows[error.first]]}: {error}") from None
    beliefs = np.outer(1 - belief, parse_belief(start.rest, spec.process.states))
    beliefs[:, spec.target] = belief
    return beliefs


def _given_risk(*, risk: Floats) -> Floats:
    require((risk >= 0) & (risk <= 1), "The risk must be a probability, and cannot be missing")
    return risk


def _input(table: Table, name: str, given: str | float, rows: Ints) -> object:
    if not isinstance(given, str):
        return np.full(len(rows), given)
    if name == "race":
        return np.array(table.texts(given), dtype=object)[rows]
    words = {**_WORDS, "none": NO_BIRTHS if name == "first_birth" else 0.0}
    return table.numbers(given, allow_blank=True, words=words)[rows]
