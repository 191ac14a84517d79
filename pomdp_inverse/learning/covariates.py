"""A spec's covariates, as effects on the moves or on the actions' rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.learning.spec import LAST_ACTION, VISIT_NUMBER, Covariate, Spec
from pomdp_inverse.process.arrays import Bools, Ints

MAX_EFFECTS = 100


@dataclass(frozen=True)
class Variable:
    """A number that each visit has."""

    label: str
    column: str | None = None
    centre: float = 0.0
    equals: tuple[str, ...] | None = None
    last_action: int | None = None  # it is 1 where that was the last
    visits: tuple[float, float] | None = None  # it is 1 from the first of those to the second
    since: float | date | None = None  # it is 1 from that time on

    @property
    def key(self) -> str:
        """Its column among the decoded visits."""
        return repr(self)


@dataclass(frozen=True, eq=False)
class Effects:
    """Coefficients, each of which multiplies one variable and acts on some moves or actions."""

    names: list[tuple[str, str]]  # the variable, and what it acts on
    variables: Ints  # [effect]: a place in `variables`
    on: Bools  # [effect, state, next state] or [effect, action]
    are_in_columns: Bools  # [effect]; whoever decides expects such a value to hold

    def __len__(self) -> int:
        return len(self.names)


def variables(spec: Spec) -> list[Variable]:
    """Those of all the covariates, each once."""
    covariates = [*spec.process.covariates, *(spec.action.covariates if spec.action else ())]
    return list(dict.fromkeys([*(v for given in covariates for v in _variables_of(given, spec)), *_periods(spec)]))


def _periods(spec: Spec) -> list[Variable]:
    times = spec.process.changes_at
    return [Variable(f"from {time}" if isinstance(time, date) else f"from {time:g}", since=time) for time in times]


def _variables_of(given: Covariate, spec: Spec) -> list[Variable]:
    name, stated = given.column, given.model_fields_set & {"centre", "equals", "levels"}
    if len(stated) > 1 or stated - {VISIT_NUMBER: {"levels"}, LAST_ACTION: set()}.get(name, {"centre", "equals"}):
        raise InputError(
            f"{name}: `centre` is for a column of numbers, `equals` for one of text, and `levels` for {VISIT_NUMBER}."
        )
    if name == LAST_ACTION:
        if spec.action is None:
            raise InputError(f"{name}: the spec has no [action].")
        others = [(a, action) for a, action in enumerate(spec.process.actions) if action != spec.routine]
        return [Variable(f"{name} {action}", last_action=a) for a, action in others]
    if name == VISIT_NUMBER and given.levels:
        between = [Variable(f"visit {number}", visits=(number, number)) for number in range(2, given.levels)]
        return [*between, Variable(f"visit {given.levels}+", visits=(given.levels, np.inf))]
    if name == VISIT_NUMBER:
        return [Variable(name)]
    if given.equals is not None:
        return [Variable(f"{name} is {' or '.join(given.equals)}", name, equals=tuple(given.equals))]
    return [Variable(f"{name} - {given.centre:g}" if given.centre else name, name, given.centre)]


def move_effects(spec: Spec) -> Effects:
    """On the log of a rate, or on the log-odds of a move against staying."""
    states, unit = spec.process.states, np.eye(len(spec.process.states), dtype=bool)
    can_vary = spec.allowed_moves & ~unit & (spec.process.rates | (spec.allowed_moves.sum(axis=1, keepdims=True) > 1))
    cells = np.argwhere(can_vary).tolist() if spec.process.covariates or spec.process.changes_at else []
    moves = {f"{states[s]} -> {states[n]}": (s, n) for s, n in cells}
    with located("process.covariates"):
        stated = [(_variables_of(given, spec), given) for given in spec.process.covariates]
        stated += [([period], Covariate(column="")) for period in _periods(spec)]
        return _effects(spec, stated, "move", moves, list(moves), unit.shape)


def action_effects(spec: Spec) -> Effects:
    actions = {name: (a,) for a, name in enumerate(spec.process.actions)}
    others = [name for name in actions if name != spec.routine]
    with located("action.covariates"):
        stated = [(_variables_of(given, spec), given) for given in (spec.action.covariates if spec.action else ())]
        return _effects(spec, stated, "action", actions, others, (len(actions),))


def _effects(
    spec: Spec,
    stated: Sequence[tuple[list[Variable], Covariate]],
    kind: str,
    places: Mapping[str, tuple[int, ...]],
    default: list[str],
    shape: tuple[int, ...],
) -> Effects:
    found, taken = list[tuple[Variable, list[str]]](), set[tuple[Variable, str]]()
    for own, given in stated:
        names = default if given.on is None else [" -> ".join(map(str.strip, name.split("->"))) for name in given.on]
        if not names:
            raise InputError(f"{own[0].label} acts on no {kind}. Name one as `on`.")
        for name in names:
            if name not in places:
                raise unknown_name(kind, name, places)
            if (own[0], name) in taken:
                raise InputError(f"{own[0].label} acts on {name} twice. Keep one.")
            taken.add((own[0], name))
        found += [(v, group) for v in own for group in ([names] if given.shared else [[name] for name in names])]
    if len(found) > MAX_EFFECTS:
        raise LimitError(f"{len(found):,} effects are past the limit of {MAX_EFFECTS}. Use `on` or `shared`.")
    on, every = np.zeros((len(found), *shape), dtype=bool), variables(spec) if found else []
    for effect, (_, names) in enumerate(found):
        for name in names:
            on[effect][places[name]] = True
    return Effects(
        [(variable.label, ", ".join(names)) for variable, names in found],
        np.array([every.index(variable) for variable, _ in found], dtype=np.intp),
        on,
        np.array([variable.column is not None for variable, _ in found], dtype=bool),
    )
