"""From the options to the library's arguments: a model, a policy, and an inverse program's recipe and evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli.options import Populations, Program, Setting
from pomdp_inverse.errors import located

_MOST_POPULATIONS = 1_000
# The options that `Recipe` takes under the same name, with no parsing.
_AS_THEY_ARE = (
    *("unknown", "rivals", "margin", "allowed_regret", "leeway", "combine", "l1_penalty", "precision"),
    *("normalize", "tie_terminal", "variant"),
)


def import_pyomo() -> None:
    """Call this before a model with rates brings SciPy. Pyomo would then load all of SciPy, in half a second."""
    import_module("pyomo.environ")


def load_window(setting: Setting) -> pi.POMDP:
    first_horizon = 1 if isinstance(setting.horizon, str) else setting.horizon  # --set may yet give it a discount
    pomdp = pi.load(setting.model, first_horizon if pi.is_cassandra(setting.model) else None)
    with located(setting.model):
        with located("--scenario"):
            pomdp = pomdp.with_parameters(scenario=setting.scenario)
        with located("--set"):
            values = numbers_by_name(setting.values, "NAME=VALUE")
            terms = {n: v for n, v in values.items() if not (pomdp.is_parameter(n) or n in pomdp.parameters)}
            pomdp = pomdp.with_parameters({name: value for name, value in values.items() if name not in terms})
        if setting.feature:  # which makes new terms, so the terms are set after it
            with located("--feature"):
                pomdp = pi.with_features(pomdp, texts_by_name(setting.feature))
        pomdp = pomdp.window(setting.ages, setting.horizon)
        with located("--set"):
            return pomdp.with_parameters(terms)


def load_policy(text: str, pomdp: pi.POMDP, setting: Setting) -> pi.PolicyLike:
    if not pi.names_a_policy_file(text):
        return text
    # --set and --rewards change the rewards, but a graph was most likely solved for the model's own.
    own = load_window(replace(setting, values=None))
    with located(setting.model):
        return pi.read_policy(text, pomdp, setting.belief, solved_for=own)


def load_with_rewards(setting: Setting, path: Path | None, population: str | None) -> tuple[pi.POMDP, list[str]]:
    """The model under a saved result's rewards, over the result's ages unless others are given; and any notes."""
    pomdp = load_window(setting)
    if path is None:
        if population is not None:
            raise InputError("--population chooses among a result's private terms. Add --rewards, or leave it out.")
        return pomdp, []
    result = pi.Result.load(path)
    record = result.record
    own = setting.scenario or pomdp.name
    if population is not None and not record.private:
        raise InputError(f"--population: {path} has no private terms, so every population has the same rewards.")
    if population is None and any(label == own for _, label in record.private.values()):
        population = own
    with located(path):
        if setting.ages is None and setting.horizon is None and record.is_endless:
            pomdp = pomdp.window(horizon="infinite")
        elif setting.ages is None and setting.horizon is None:
            if record.ages[0] > pomdp.timeline.ages[0]:
                pomdp = pomdp.window(ages=(record.ages[0], record.ages[-1]))
            pomdp = pomdp.window(horizon=len(record.ages))
        pomdp = result.apply(pomdp, population).with_parameters(numbers_by_name(setting.values))
    notes = [f"The rewards are those of {path}, imputed on {record.model} ({record.status})."]
    if record.private:
        notes.append(f"The private terms are those of {population}. --population chooses another's.")
    elif record.arithmetic != setting.arithmetic or list(pomdp.beliefs(setting.belief)) != list(result.beliefs.index):
        notes.append("They were imputed at another belief or in another arithmetic than is used here.")
    differing = [
        name
        for name, values in record.known.items()
        if name in pomdp.term_names
        and name not in record.unknown
        and values != pomdp.rewards[pomdp.term_names.index(name)].tolist()
    ]
    if differing:
        notes.append(f"Kept as this model has them, though the result had other values: {', '.join(differing)}.")
    if result.rewards.isna().any(axis=None) or result.terminal_rewards.isna().any():
        notes.append(
            "The rewards that the result leaves undetermined keep their known values, or count as 0 without one."
        )
    return pomdp, notes


def pairs(items: Iterable[str] | None) -> Iterator[tuple[str, str]]:
    for item in items or ():
        name, equals, text = item.partition("=")
        if not equals:
            raise InputError(f"Cannot read {item!r}. Write NAME=VALUE.")
        yield name.strip(), text.strip()


def texts_by_name(items: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, text in pairs(items):
        if name in found:
            raise InputError(f"{name!r} is given twice. Keep one.")
        found[name] = text
    return found


def numbers_by_name(items: Iterable[str] | None, form: str = "TERM=VALUE") -> dict[str, float]:
    return pi.parse_assignments(",".join(items), form) if items else {}


@dataclass(frozen=True)
class Question:
    """All that the options say of one inverse program."""

    pomdp: pi.POMDP
    designated: pi.PolicyLike | list[pi.Evidence]
    belief: pi.BeliefsLike
    recipe: pi.Recipe

    def program(self) -> pi.InverseProgram:
        return self.recipe.build(self.pomdp, self.designated, self.belief)


def load_question(setting: Setting, policy: str, options: Program, populations: Populations) -> Question:
    import_pyomo()
    settings = scenario_settings(setting)
    pomdp, recipe = load_recipe(load_window(settings[0]), setting, options, populations.are_drawn)
    recipe = recipe.with_options(private=populations.private)
    if len(settings) == 1 and not populations.also and not populations.are_drawn:
        return Question(pomdp, load_policy(policy, pomdp, setting), setting.belief, recipe)
    pieces = [(own, policy) for own in settings]
    with located("--also"):
        for name, text in pairs(populations.also):
            if name in pomdp.scenarios:
                pieces.append((replace(setting, scenario=name), text))
            else:
                pieces.append((replace(setting, model=name, scenario=None), text))
    evidence = []
    for own, text in pieces:
        process = load_window(own)
        evidence.append(pi.Evidence(load_policy(text, process, own), setting.belief, process=process))
    if populations.are_drawn:
        evidence = _in_draws(evidence, populations)
    weights = recipe.weights or [1.0] * len(evidence)
    if len(weights) != len(evidence):
        raise InputError(f"--belief-weights: there are {len(weights)} for {len(evidence)} populations. Give one each.")
    weighted = [replace(item, weight=weight) for item, weight in zip(evidence, weights, strict=True)]
    return Question(pomdp, weighted, None, recipe.with_options(weights=None))


def scenario_settings(setting: Setting) -> list[Setting]:
    """--scenario takes one name, several with commas, or all."""
    if setting.scenario is None:
        return [setting]
    scenarios = load_window(replace(setting, scenario=None, values=None)).scenarios
    if setting.scenario in scenarios:
        return [setting]
    names = list(scenarios) if setting.scenario == "all" else [name.strip() for name in setting.scenario.split(",")]
    if not names:
        raise InputError(f"{setting.model}: --scenario: the model has no scenarios.")
    return [replace(setting, scenario=name) for name in names]


def _in_draws(evidence: list[pi.Evidence], populations: Populations) -> list[pi.Evidence]:
    first, *others = evidence
    if others or first.process is None:
        raise InputError("Draws are of one model in one scenario. Leave out --also, and name at most one scenario.")
    count, source = populations.draws, populations.from_draws
    if (count or len(pi.make_draws(first.process, None, source, None, 0).models)) > _MOST_POPULATIONS:
        raise InputError(
            f"Each draw has its own search, so the limit is {_MOST_POPULATIONS:,}. Ask for fewer with --draws."
        )
    models = pi.draw_models(first.process, count, from_draws=source, seed=populations.seed if count else 0)
    return [replace(first, process=model, label=f"draw {number}") for number, model in enumerate(models, 1)]


def load_recipe(
    pomdp: pi.POMDP, setting: Setting, options: Program, is_drawn: bool = False
) -> tuple[pi.POMDP, pi.Recipe]:
    """The model with the bounds and shapes that are asked for, and the recipe.

    Where the model `is_drawn`, the bounds of known parameters matter too.
    """
    with located(setting.model):
        pomdp = with_bounds(pomdp, options.bounds)
        with located("--per"):
            pomdp = pomdp.with_per(texts_by_name(options.per))
        recipe = _recipe(setting, options)
        terms, parameters = recipe.imputed(pomdp)
        _refuse_what_has_no_effect(pomdp, options, terms + parameters, is_drawn)
    return pomdp, recipe.with_options(unknown=terms + parameters)


def with_bounds(pomdp: pi.POMDP, items: Iterable[str] | None) -> pi.POMDP:
    with located("--bounds"):
        return pomdp.with_bounds({name: _interval(text) for name, text in texts_by_name(items).items()})


def _recipe(setting: Setting, options: Program) -> pi.Recipe:
    limits: dict[str, Any] = {}
    for name, parse in (("tolerance", _number), ("value_bounds", _interval)):
        if (text := getattr(options, name)) is not None:
            with located(f"--{name.replace('_', '-')}"):
                limits[name] = None if text.lower() == "none" else parse(text)
    with located("--belief-weights"):
        weights = [_number(text) for text in options.belief_weights.split(",")] if options.belief_weights else None
    with located("--solver-option"):
        solver_options = {name: _typed(text) for name, text in texts_by_name(options.solver_option).items()}
    return pi.Recipe(
        known=list(numbers_by_name(setting.values)),
        weights=weights,
        order=not options.no_order,
        without=options.no_block or (),
        arithmetic=setting.arithmetic,
        objective=_objectives(options),
        solver=pi.Solver(options.solver, solver_options, options.time_limit),
        blocks=list(_blocks(options)),
        **limits,
        **{name: getattr(options, name) for name in _AS_THEY_ARE},
    )


def _refuse_what_has_no_effect(pomdp: pi.POMDP, options: Program, imputed: list[str], is_drawn: bool) -> None:
    declared = [block["type"] for block in pomdp.defaults.blocks]
    for name in [*(options.no_block or ()), *[pi.blocks.Ordered.name] * options.no_order]:
        if name in pi.blocks.BY_NAME and name not in declared:
            raise InputError(f"The model declares no {name} block, so there is none to leave out.")
    priors = [item for item in options.prior or () if "=" in item]
    given = {"bounds": options.bounds, "per": options.per, "weight": options.weight, "prior": priors}
    for flag, items in given.items():
        with located(f"--{flag}"):
            for name in texts_by_name(items) if flag in ("bounds", "per") else numbers_by_name(items):
                if pomdp.is_parameter(name) and flag == "bounds" and is_drawn:
                    continue
                if (name in pomdp.term_names or pomdp.is_parameter(name)) and name not in imputed:
                    raise InputError(f"{name} is not imputed. Add it to --unknown, or leave it out here.")


def _objectives(options: Program) -> list[pi.objectives.Objective] | None:
    chain = pi.objectives.resolve_objectives(options.objective) if options.objective else None
    if not (options.prior or options.weight):
        return chain
    able = [name for name, objective in pi.objectives.BY_NAME.items() if objective.with_prior(None, {})]
    if not any(objective.with_prior(None, {}) for objective in chain or ()):
        raise InputError(f"--prior and --weight are for the nearest objectives. Add --objective {able[0]}, say.")
    with located("--prior"):
        prior = _prior(options.prior) if options.prior else None
    with located("--weight"):
        weights = numbers_by_name(options.weight)
    return [objective.with_prior(prior, weights) or objective for objective in chain or ()]


def _prior(items: list[str]) -> pi.Result | Mapping[str, Any]:
    if len(items) > 1 or "=" in items[0]:
        return numbers_by_name(items)
    if items[0].lower().endswith(".json"):
        return pi.Result.load(items[0])
    return {term.name: term.value for term in pi.load(items[0]).terms if term.valued}


def _blocks(options: Program) -> Iterator[pi.blocks.Block]:
    with located("--ordered"):
        for text in options.ordered or ():
            parts = [part.strip() for part in text.split(",")]
            if len(parts) not in (2, 3):
                raise InputError(f"Cannot read {text!r}. Write LOWER,UPPER or LOWER,UPPER,DISTANCE.")
            yield pi.blocks.Ordered(parts[0], parts[1], *map(_number, parts[2:]))
    with located("--monotone"):
        yield from (pi.blocks.Monotone(name, way) for name, way in pairs(options.monotone))  # type: ignore[arg-type]
    with located("--max-change"):
        yield from (pi.blocks.MaxChange(*pair) for pair in numbers_by_name(options.max_change).items())
    with located("--smooth"):
        yield from (pi.blocks.Smoothed(*pair) for pair in numbers_by_name(options.smooth).items())
    with located("--fix"):
        for name, text in pairs(options.fix):
            value, _, ages = text.partition("@")
            yield pi.blocks.Fixed(name, _number(value), ages or None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number.") from None


def _interval(text: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    if not colon:
        raise InputError(f"Cannot read {text!r}. Write LOW:HIGH, such as 0:1.")
    return _number(low), _number(high)


def _typed(text: str) -> object:
    """Solvers with a Python interface want their numbers as numbers."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
