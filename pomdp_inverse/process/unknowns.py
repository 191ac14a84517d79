"""Which rewards are unknown, and how expected counts become their coefficients."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.arrays import Floats, distinct_names
from pomdp_inverse.process.terms import Term

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

Key = tuple[str, int]


def split_unknowns(pomdp: POMDP, unknown: Iterable[str] | str | None) -> tuple[list[str] | None, list[str]]:
    """The unknown terms, and the unknown parameters. With any parameters, terms with no value are unknown too."""
    if unknown is None:
        return None, []
    names = [name.strip() for name in unknown.split(",")] if isinstance(unknown, str) else list(unknown)
    parameters = list(dict.fromkeys(filter(pomdp.is_parameter, names)))
    terms = [name for name in names if not pomdp.is_parameter(name)]
    for name in terms if pomdp.function.parameters else ():
        if not any(fnmatchcase(term, name) or term == name for term in pomdp.term_names) and "@" not in name:
            raise unknown_name("reward term or parameter", name, [*pomdp.term_names, *pomdp.function.parameters])
    return list(dict.fromkeys([*terms, *pomdp.unvalued])) if parameters else terms, parameters


def unknown_terms(pomdp: POMDP, names: Iterable[str] | str | None = None, may_be_none: bool = False) -> list[str]:
    """The terms that names or patterns stand for, in the model's order. By default, the model's own unknowns."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    if names is None:
        names = pomdp.defaults.unknown or [term.name for term in pomdp.terms if not (term.terminal and term.valued)]
    names = list(names)
    names = names if may_be_none and not names else distinct_names(names, "unknown term")
    chosen = {name for given in names for name in pomdp.terms_matching(given)}
    return [name for name in pomdp.term_names if name in chosen]


class Unknowns:
    """The unknown rewards in a fixed order. Each has the key (term, first epoch that it covers).

    An *affine form* holds one coefficient per unknown and then the constant, which comes from the known terms.

    Args:
        pomdp: The process.
        names: The unknown terms, or patterns for them. By default, the model's own.
        may_be_none: Whether to allow an empty list.

    Attributes:
        terms: The unknown terms.
        keys: The unknowns' keys.
        spans: The epochs that each key covers.
        column: For each [term, epoch], the number of its unknown, or -1 where the reward is known.

    Raises:
        InputError: If there is no such term, or another has no known value.
    """

    def __init__(self, pomdp: POMDP, names: Iterable[str] | str | None = None, *, may_be_none: bool = False) -> None:
        chosen = set(unknown_terms(pomdp, names, may_be_none))
        for name in (name for name in pomdp.unvalued if name not in chosen):
            raise InputError(
                f'{name} has no known value, and is not imputed. Give one with `with_values({{"{name}": X}})`. '
                "Or list it in `unknown`."
            )
        self.pomdp = pomdp
        self.terms = tuple(term for term in pomdp.terms if term.name in chosen)
        self.spans: dict[Key, range] = {
            (term.name, span.start): span for term in self.terms for span in self._spans(term)
        }
        self.keys = tuple(self.spans)
        self.column = np.full(pomdp.rewards.shape, -1)  # [term, epoch]; -1 where the value is known
        for column, ((name, _), span) in enumerate(self.spans.items()):
            self.column[pomdp._term_number(name), span.start : span.stop] = column
        self._known = np.where(self.column < 0, pomdp.rewards, 0.0)
        self._slots = np.flatnonzero(self.column >= 0)
        self._first_slots = np.flatnonzero(np.diff(self.column.ravel()[self._slots], prepend=-1))

    def _spans(self, term: Term) -> Iterable[range]:
        if term.per == "epoch" and self.pomdp.timeline.is_endless:
            raise InputError(
                f'Over an infinite horizon {term.name} must be one number: `with_per({{"{term.name}": "one"}})`.'
            )
        if term.per == "epoch":
            return (range(t, t + 1) for t in range(self.pomdp.horizon))
        return self.pomdp.timeline.groups.values() if term.per == "group" else [range(self.pomdp.horizon)]

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The unknown terms' names."""
        return tuple(term.name for term in self.terms)

    def groups(self, per: Literal["group", "epoch"] = "group") -> dict[tuple[str, str], range]:
        """The epochs of each term's age groups, or of each of its values if `per` is "epoch", by (term, ages)."""
        timeline, found = self.pomdp.timeline, {}
        for term in self.terms:
            spans = timeline.groups
            if term.per == "one":
                spans = {timeline.span_label(range(timeline.horizon)): range(1)}
            elif term.per == per == "epoch":
                spans = {f"{age:g}": range(t, t + 1) for t, age in enumerate(timeline.ages)}
            found.update({(term.name, label): span for label, span in spans.items()})
        return found

    def describe(self, key: Key) -> str:
        """The unknown with this `key` in words, such as "mortality_clinical at age 51.5"."""
        name, epoch = key
        timeline, per = self.pomdp.timeline, self.pomdp.term(name).per
        if per == "group":
            return f"{name} at {timeline.unit}s {timeline.span_label(self.spans[key])}"
        return f"{name} at {timeline.when(epoch)}" if per == "epoch" else name

    def rewards(self, values: Floats) -> Floats:
        """All rewards as [..., term, epoch], given the unknowns' `values` [..., unknown]."""
        padded = values if len(self) else np.zeros((*values.shape[:-1], 1))
        return np.where(self.column >= 0, padded[..., self.column], self._known)

    def rewards_or_known(self, values: Floats) -> Floats:
        """As `rewards`, where a NaN among the `values` falls back on the known value."""
        rewards = self.rewards(values)
        return np.where(np.isnan(rewards), self.pomdp.rewards, rewards)

    def means(self, rewards: Floats) -> Floats:
        """Each unknown's mean in `rewards` [term, epoch], over the epochs that it covers."""
        return self._affine(rewards, self._known)[:-1] / [len(span) for span in self.spans.values()]

    def affine(self, counts: Floats) -> Floats:
        """The value of expected `counts` [..., term, epoch] as affine forms [..., unknown + 1]."""
        return self._affine(counts, self._known)

    def magnitude(self, counts: Floats) -> Floats:
        """`affine` of the `counts` with nothing cancelling: the size that its round-off is relative to."""
        return self._affine(np.abs(counts), np.abs(self._known))

    def _affine(self, counts: Floats, known: Floats) -> Floats:
        flat = counts.reshape(*counts.shape[:-2], known.size)
        coefficients = np.add.reduceat(flat[..., self._slots], self._first_slots, axis=-1)
        return np.concatenate([coefficients, (flat @ known.ravel())[..., None]], axis=-1)
