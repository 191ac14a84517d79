"""From the options of an inverse program to a recipe."""

from collections.abc import Iterator, Mapping
from typing import Any

from pomdp_inverse.cli.options import Program, Setting
from pomdp_inverse.cli.setting import numbers_by_name, pairs, texts_by_name
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.catalog import load
from pomdp_inverse.inverse import blocks, objectives
from pomdp_inverse.inverse.objectives import Objective, resolve_objectives
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import split_unknowns, unknown_terms
from pomdp_inverse.solvers.solver import Solver
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.variant import VariantFile


def shaped(pomdp: POMDP, options: Program) -> POMDP:
    """The model with the terms' bounds and shapes that the options ask for."""
    with located("--bounds"):
        pomdp = pomdp.with_bounds({name: _interval(text) for name, text in texts_by_name(options.bounds).items()})
    with located("--per"):
        return pomdp.with_per(texts_by_name(options.per))


def recipe_for(pomdp: POMDP, setting: Setting, options: Program, is_drawn: bool = False) -> Recipe:
    """Where the model `is_drawn`, the bounds of known parameters matter too."""
    terms, parameters = split_unknowns(pomdp, options.unknown)
    unknown = unknown_terms(pomdp, terms, may_be_none=bool(parameters))
    if options.unknown is None:
        known = numbers_by_name(setting.values)
        unknown = [name for name in unknown if name not in known]
        if not unknown:
            raise InputError("--set has made every default unknown known. Say what to impute with --unknown.")
    tied = [term.name for term in pomdp.terms if options.tie_terminal and term.follows in unknown]
    if options.tie_terminal and not tied:
        raise InputError("--tie-terminal: no terminal term follows an unknown term. Set `follows` in the model file.")
    imputed = list(dict.fromkeys(unknown + tied + parameters))
    _refuse_what_is_known(pomdp, options, imputed, is_drawn)
    optional: dict[str, Any] = {}
    for name, text, parse in (
        ("tolerance", options.tolerance, _number),
        ("value_bounds", options.value_bounds, _interval),
    ):
        if text is not None:
            with located(f"--{name.replace('_', '-')}"):
                optional[name] = None if text.lower() == "none" else parse(text)
    if options.rivals is not None:
        optional["rivals"] = options.rivals
    if options.combine:
        optional["combine"] = options.combine
    if options.belief_weights:
        with located("--belief-weights"):
            optional["weights"] = [_number(text) for text in options.belief_weights.split(",")]
    with located("--solver-option"):
        solver_options = {name: _typed(text) for name, text in texts_by_name(options.solver_option).items()}
    return Recipe.of(
        unknown=imputed,
        margin=options.margin,
        allowed_regret=options.allowed_regret,
        leeway=options.leeway,
        order=not options.no_order,
        without=[
            *(options.no_block or ()),
            *([blocks.Anchored.name, blocks.Normalized.name] if options.normalize is not None else ()),
        ],
        arithmetic=setting.arithmetic,
        objective=_objectives(options),
        solver=Solver(options.solver, solver_options, options.time_limit),
        l1_penalty=options.l1_penalty,
        precision=options.precision,
        blocks=[*_blocks(options), *map(blocks.TiedTerminal, tied)],
        variant=VariantFile.parse(options.variant) if options.variant else None,
        **optional,
    )


def _refuse_what_is_known(pomdp: POMDP, options: Program, imputed: list[str], is_drawn: bool) -> None:
    priors = [item for item in options.prior or () if "=" in item]
    for flag, items in {
        "bounds": options.bounds,
        "per": options.per,
        "weight": options.weight,
        "prior": priors,
    }.items():
        with located(f"--{flag}"):
            for name in texts_by_name(items) if flag in ("bounds", "per") else numbers_by_name(items):
                if pomdp.is_parameter(name) and flag == "bounds" and is_drawn:
                    continue
                if (name in pomdp.term_names or pomdp.is_parameter(name)) and name not in imputed:
                    raise InputError(f"{name} is not imputed. Add it to --unknown, or leave it out here.")


def _objectives(options: Program) -> list[Objective] | None:
    chain = resolve_objectives(options.objective) if options.objective else None
    if not (options.prior or options.weight):
        return chain
    able = [name for name, objective in objectives.BY_NAME.items() if objective.with_prior(None, {})]
    if not any(objective.with_prior(None, {}) for objective in chain or ()):
        raise InputError(f"--prior and --weight are for the nearest objectives. Add --objective {able[0]}, say.")
    with located("--prior"):
        prior = _prior(options.prior) if options.prior else None
    with located("--weight"):
        weights = numbers_by_name(options.weight)
    return [objective.with_prior(prior, weights) or objective for objective in chain or ()]


def _prior(items: list[str]) -> Result | Mapping[str, Any]:
    if len(items) > 1 or "=" in items[0]:
        return numbers_by_name(items)
    if items[0].lower().endswith(".json"):
        return Result.load(items[0])
    return {term.name: term.value for term in load(items[0]).terms if term.valued}


def _blocks(options: Program) -> Iterator[blocks.Block]:
    with located("--ordered"):
        for text in options.ordered or ():
            parts = [part.strip() for part in text.split(",")]
            if len(parts) not in (2, 3):
                raise InputError(f"Cannot read {text!r}. Write LOWER,UPPER or LOWER,UPPER,DISTANCE.")
            yield blocks.Ordered(parts[0], parts[1], *map(_number, parts[2:]))
    with located("--monotone"):
        yield from (blocks.Monotone(name, way) for name, way in pairs(options.monotone))  # type: ignore[arg-type]
    with located("--max-change"):
        yield from (blocks.MaxChange(*pair) for pair in numbers_by_name(options.max_change).items())
    with located("--smooth"):
        yield from (blocks.Smoothed(*pair) for pair in numbers_by_name(options.smooth).items())
    with located("--fix"):
        for name, text in pairs(options.fix):
            value, _, ages = text.partition("@")
            yield blocks.Fixed(name, _number(value), ages or None)
    if options.normalize is not None:
        yield blocks.Normalized(options.normalize)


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
