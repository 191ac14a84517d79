"""From the shared options to a model and a policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli.options import Setting
from pomdp_inverse.errors import located


def load_window(setting: Setting) -> pi.POMDP:
    first_horizon = 1 if isinstance(setting.horizon, str) else setting.horizon  # --set may yet give it a discount
    pomdp = pi.load(setting.model, first_horizon if setting.is_cassandra else None)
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
