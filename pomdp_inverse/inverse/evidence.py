"""What the rewards have to explain: policies that were chosen, each at a start belief and in a process.

Every process is given the same list of terms, with a count of 0 for those that are not its own. A private term is
listed once for each population, as TERM@LABEL. So to the rest of the program there are only ordinary terms.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pomdp_inverse.activity import require_time
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.function import ModelFunction
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.unknowns import Unknowns, unknown_terms
from pomdp_inverse.rivals.oracle import Decision

Names = Iterable[str] | str | None


@dataclass(frozen=True)
class Evidence:
    """One observed choice: someone with this belief chose this policy.

    Args:
        policy: The policy that was chosen.
        belief: The start belief, or several. By default, the process's own.
        weight: How much it counts beside the other evidence, in objectives that take a mean.
        label: Its index in the Pyomo model and its name in results. By default the belief's label; or, where there are
            several populations, its process's scenario or name.
        process: The POMDP in which it was chosen, if not the program's. Its states, probabilities and known rewards are
            its own, and unknown terms of the same name are shared. It needs the program's sense, and its ages too if
            an unknown changes with age.

    Raises:
        InputError: If `process` is no POMDP.
    """

    policy: PolicyLike
    belief: BeliefsLike = None
    weight: float = 1.0
    label: str | None = None
    process: POMDP | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.process, POMDP | None):
            raise InputError("The `process` of a piece of Evidence must be a POMDP, such as `load` returns.")

    @classmethod
    def in_scenarios(
        cls, policy: PolicyLike, pomdp: POMDP, names: Iterable[str] | None = None, belief: BeliefsLike = None
    ) -> list[Evidence]:
        """Designate one policy in several of a model's scenarios.

        Args:
            policy: The policy.
            pomdp: The model.
            names: The scenarios; all by default.
            belief: The start belief; each scenario's own by default.

        Returns:
            One piece of evidence for each.

        Raises:
            InputError: A scenario is unknown, or there is none.
        """
        chosen = list(pomdp.scenarios if names is None else names)
        if not chosen:
            raise InputError(f"{pomdp.name} has no scenarios.")
        return [cls(policy, belief, label=name, process=pomdp.with_parameters(scenario=name)) for name in chosen]

    @classmethod
    def listed(
        cls,
        pomdp: POMDP,
        designated: PolicyLike | Sequence[Evidence],
        belief: BeliefsLike = None,
        weights: Sequence[float] | None = None,
    ) -> list[Evidence]:
        """Turn `pomdp`, `designated`, `belief` and `weights`, as `InverseProgram` takes them, into evidence alone.

        Returns:
            One piece for each weight, if there are any.

        Raises:
            InputError: If the weights do not fit.
        """
        evidence = as_evidence(designated, belief, weights)
        if weights is not None:
            beliefs = pomdp.beliefs(belief).values()
            _check_weights(weights, len(beliefs))
            evidence = [replace(evidence[0], belief=b, weight=w) for b, w in zip(beliefs, weights, strict=True)]
        _check_weights([item.weight for item in evidence], len(evidence))
        return evidence

    @staticmethod
    def assumptions(pomdp: POMDP, evidence: Sequence[Evidence]) -> list[str]:
        """What was set, drawn or stretched in `pomdp`, or in the `evidence`'s own. What holds in all is said once."""
        if all(item.process is None for item in evidence):
            return pomdp.notes
        notes = {label: (item.process or pomdp).notes for label, item in zip(_labels(evidence), evidence, strict=True)}
        common = [note for note in next(iter(notes.values())) if all(note in own for own in notes.values())]
        return [*common, *(f"{label}: {note}" for label, own in notes.items() for note in own if note not in common)]


def as_evidence(
    designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike, weights: Sequence[float] | None
) -> list[Evidence]:
    items: Sequence[object] = designated if isinstance(designated, Sequence) else [designated]
    evidence = [item for item in items if isinstance(item, Evidence)]
    if evidence and (belief is not None or weights is not None or len(evidence) != len(items)):
        raise InputError("Each piece of Evidence holds its own policy, belief and weight. Give nothing beside them.")
    return evidence or [Evidence(designated, belief)]  # type: ignore[arg-type]


def resolve_evidence(
    unknowns: Unknowns, evidence: Sequence[Evidence], weights: Sequence[float] | None
) -> tuple[dict[str, Decision], dict[str, float]]:
    """A decision for each belief of each piece of evidence, and their weights, which sum to 1. Both are by label."""
    decisions: dict[str, Decision] = {}
    shares, has_populations = [], any(item.process is not None for item in evidence)
    for item in evidence:
        with located(f"The evidence {item.label}") if has_populations else nullcontext():
            own = unknowns if item.process is None else in_another_process(unknowns, item.process)
            beliefs, follows = own.pomdp.beliefs(item.belief), own.pomdp.follows_the_belief(item.policy)
            policy = item.policy if follows else own.pomdp.policy(item.policy)
            for belief_label, vector in beliefs.items():
                label = f"{item.label}: {belief_label}" if has_populations else belief_label
                label = item.label if item.label and len(beliefs) == 1 else label
                require_time("building the program")
                if own.pomdp.fully_observed and label in own.pomdp.states:  # a state can label a row too
                    label = f"{label} belief"
                while label in decisions:
                    label = f"{label} #{len(decisions) + 1}"
                decisions[label] = Decision(label, own, vector, own.pomdp.policy(policy, vector), follows)
                shares.append(item.weight)
    shares = shares if weights is None else list(weights)
    _check_weights(shares, len(decisions))
    return decisions, {label: share / sum(shares) for label, share in zip(decisions, shares, strict=True)}


def _check_weights(weights: Sequence[float], n_beliefs: int) -> None:
    if len(weights) != n_beliefs:
        raise InputError(f"There are {len(weights)} weights for {n_beliefs} beliefs. Give one each.")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise InputError("Weights must be finite, none negative and at least one positive.")


def in_another_process(unknowns: Unknowns, other: POMDP) -> Unknowns:
    """The same unknowns, among the known rewards of a process that has the same terms."""
    main = unknowns.pomdp
    if other.sense != main.sense:
        raise InputError(f"its sense is to {other.sense}, and the program's to {main.sense}.")
    if [term.terminal for term in other.terms] != [term.terminal for term in main.terms]:
        raise InputError("a term is terminal in one process and not in another. Rename one.")
    by_age = [term.name for term in unknowns.terms if term.per != "one"]
    if by_age and not np.array_equal(other.timeline.ages, main.timeline.ages):
        raise InputError(
            f"it covers {other.timeline.label}, and the program {main.timeline.label}, epoch by epoch. They must "
            f"agree, since {by_age[0]} changes with {main.timeline.unit}."
        )
    own = Unknowns(other.with_per({term.name: term.per for term in unknowns.terms}), unknowns.names)
    if by_age and own.spans != unknowns.spans:
        raise InputError("its age groups differ from the program's.")
    return own


def with_common_terms(
    pomdp: POMDP, evidence: Sequence[Evidence], unknown: Names, private: Names
) -> tuple[POMDP, list[Evidence], Names, dict[str, tuple[str, str]]]:
    """The process, the evidence and the unknowns; and for each private term, the model's term and its population."""
    if not private and all(item.process is None for item in evidence):
        return pomdp, list(evidence), unknown, {}
    if private and len(evidence) < 2:
        raise InputError("Private terms need several populations. Give a list of Evidence, one piece for each.")
    processes = dict(zip(_labels(evidence), [item.process or pomdp for item in evidence], strict=True))
    labelled = [replace(item, label=label) for item, label in zip(evidence, processes, strict=True)]
    if not private and all(process.term_names == pomdp.term_names for process in processes.values()):
        return pomdp, labelled, unknown, {}

    joined = _joined(pomdp, processes)
    wanted = unknown_terms(joined, unknown)
    apart = unknown_terms(joined, private) if private else []
    for name in apart:
        if name not in wanted:
            raise InputError(
                f"The private term {name} is known, so each population keeps its own. Add it to `unknown`."
            )
    owners = {name: [label for label, process in processes.items() if name in process.term_names] for name in apart}
    copies = {f"{name}@{label}": (name, label) for name in apart for label in owners[name]}
    common = []
    for term in joined.terms:
        for label in owners.get(term.name, [None]):  # a shared term is listed once, for no population
            name = term.name if label is None else f"{term.name}@{label}"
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
    return main, labelled, renamed(wanted), copies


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
