"""Several processes in one program. Terms of the same name are shared, unless they are private.

Every process is given the same list of terms, with a count of 0 for those that are not its own. A private term is
listed once for each population, as TERM@LABEL. So to the rest of the program there are only ordinary terms.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.process.parameters import ModelFunction
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.unknowns import unknown_terms

Names = Iterable[str] | str | None


@dataclass(frozen=True)
class Populations:
    """A program's process, evidence and unknowns, once all its processes have the same terms."""

    pomdp: POMDP
    evidence: list[Evidence]
    unknown: Names
    private: Mapping[str, tuple[str, str]]  # by each private term's name: the model's term, and the population


def with_common_terms(pomdp: POMDP, evidence: Sequence[Evidence], unknown: Names, private: Names) -> Populations:
    for item in evidence:
        if not isinstance(item.process, POMDP | None):
            raise InputError("The `process` of a piece of Evidence must be a POMDP, such as `load` returns.")
    if not private and all(item.process is None for item in evidence):
        return Populations(pomdp, list(evidence), unknown, {})
    if private and len(evidence) < 2:
        raise InputError("Private terms need several populations. Give a list of Evidence, one piece for each.")
    processes = dict(zip(_labels(evidence), [item.process or pomdp for item in evidence], strict=True))
    labelled = [replace(item, label=label) for item, label in zip(evidence, processes, strict=True)]
    if not private and all(process.term_names == pomdp.term_names for process in processes.values()):
        return Populations(pomdp, labelled, unknown, {})

    joined = _joined(pomdp, processes)
    wanted, apart = unknown_terms(joined, unknown), unknown_terms(joined, private) if private else []
    for name in apart:
        if name not in wanted:
            raise InputError(
                f"The private term {name} is known, so each population keeps its own. Add it to `unknown`."
            )
    owners = {name: [label for label, process in processes.items() if name in process.term_names] for name in apart}
    copies = {f"{name}@{label}": (name, label) for name in apart for label in owners[name]}
    common = []
    for term in joined.terms:
        for name, (_, label) in (
            [(term.name, (term.name, None))] if term.name not in apart else _copies_of(term, copies)
        ):
            own = term if label is None else _over(joined, processes[label].term(term.name))
            follows = f"{term.follows}@{label}" if term.follows in apart else term.follows
            follows = follows if term.follows not in apart or follows in copies else None
            common.append(replace(term, name=name, value=own.value, valued=own.valued, follows=follows))

    def renamed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(term.name for term in common if copies.get(term.name, (term.name,))[0] in names)

    defaults = replace(
        pomdp.defaults,
        unknown=renamed(unknown_terms(joined)),
        implied_cost=None if pomdp.defaults.implied_cost in apart else pomdp.defaults.implied_cost,
        per_unstated=renamed(pomdp.defaults.per_unstated),
        blocks=tuple(block for entry in pomdp.defaults.blocks for block in _for_each(entry, owners)),
    )
    main = replace(joined, terms=tuple(common), defaults=defaults, function=ModelFunction())
    for number, (label, process) in enumerate(processes.items()):
        terms = [_in_process(term, process, label, copies) for term in common]
        own_defaults = replace(defaults, per_unstated=renamed(process.defaults.per_unstated))
        process = replace(process, terms=tuple(terms), defaults=own_defaults, function=ModelFunction())
        labelled[number] = replace(labelled[number], process=process)
    return Populations(main, labelled, renamed(wanted), copies)


def assumptions(pomdp: POMDP, evidence: Sequence[Evidence]) -> list[str]:
    """What was set, drawn or stretched in each population. What holds in them all is said once."""
    if all(item.process is None for item in evidence):
        return pomdp.notes
    notes = {label: (item.process or pomdp).notes for label, item in zip(_labels(evidence), evidence, strict=True)}
    common = [note for note in next(iter(notes.values())) if all(note in own for own in notes.values())]
    return [*common, *(f"{label}: {note}" for label, own in notes.items() for note in own if note not in common)]


def _labels(evidence: Sequence[Evidence]) -> list[str]:
    """Each piece's own; or else its process's scenario or name, where that tells it apart; or else its number."""
    stated = [item.label for item in evidence if item.label]
    if len(set(stated)) < len(stated):
        raise InputError("Two pieces of Evidence have the same label. Give each its own.")
    names = [None if item.process is None else item.process.function.scenario or item.process.name for item in evidence]
    taken = [*stated, *(name for name, item in zip(names, evidence, strict=True) if not item.label)]
    labels = []
    for number, (item, name) in enumerate(zip(evidence, names, strict=True), 1):
        label = item.label or (name if name and taken.count(name) == 1 else str(number))
        labels.append(label if item.label or label not in stated else f"#{number}")
    return labels


def _joined(pomdp: POMDP, processes: Mapping[str, POMDP]) -> POMDP:
    """The program's process, with the terms that only others have."""
    terms = {term.name: term for term in pomdp.terms}
    for label, process in processes.items():
        with located(f"The process of the evidence {label}"):
            for term in process.terms:
                if term.name not in terms:
                    terms[term.name] = _uncounted(_over(pomdp, term))
                elif term.terminal != terms[term.name].terminal:
                    raise InputError(f"{term.name} is terminal in one process and not in another. Rename one.")
    return replace(pomdp, terms=tuple(terms.values()))


def _copies_of(term: Term, copies: Mapping[str, tuple[str, str]]) -> list[tuple[str, tuple[str, str | None]]]:
    return [(name, origin) for name, origin in copies.items() if origin[0] == term.name]


def _over(pomdp: POMDP, term: Term) -> Term:
    """With a known value that fits the horizon of `pomdp`."""
    return term if len(term.value) in (1, pomdp.horizon) else replace(term, value=term.value.mean())


def _uncounted(term: Term) -> Term:
    pattern = np.zeros(1 if term.terminal else (1, 1, 1))
    return replace(term, pattern=pattern, on_move=None, at_end=None, half_cycle=False)


def _in_process(common: Term, process: POMDP, label: str, copies: Mapping[str, tuple[str, str]]) -> Term:
    name, owner = copies.get(common.name, (common.name, label))
    if owner != label or name not in process.term_names:
        return replace(_uncounted(common), value=np.zeros(1), valued=True)
    return replace(process.term(name), name=common.name, follows=common.follows)


def _for_each(block: Mapping[str, Any], owners: Mapping[str, Sequence[str]]) -> list[Mapping[str, Any]]:
    """A model's block on a private term holds in each population."""

    def names_in(argument: Any) -> list[Any]:
        return argument if isinstance(argument, list) else [argument]

    def in_population(argument: Any, label: str) -> Any:
        if isinstance(argument, list):
            return [in_population(item, label) for item in argument]
        return f"{argument}@{label}" if isinstance(argument, str) and argument in owners else argument

    arguments = {key: argument for key, argument in block.items() if key != "type"}
    used = [name for argument in arguments.values() for name in names_in(argument) if str(name) in owners]
    if not used:
        return [block]
    labels = [label for label in owners[used[0]] if all(label in owners[name] for name in used)]
    return [{**block, **{key: in_population(given, label) for key, given in arguments.items()}} for label in labels]
