"""From the shared options to a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pomdp_inverse.cli.options import Setting
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.catalog import is_cassandra, load
from pomdp_inverse.formats.outputs import note_input
from pomdp_inverse.formats.policy_files import names_a_policy_file, read_policy
from pomdp_inverse.process.beliefs import parse_assignments
from pomdp_inverse.process.features import with_features
from pomdp_inverse.process.pomdp import DISCOUNT_RATE, POMDP
from pomdp_inverse.process.reading import PolicyLike


def load_window(setting: Setting) -> POMDP:
    first_horizon = 1 if isinstance(setting.horizon, str) else setting.horizon  # --set may yet give it a discount
    pomdp = load(setting.model, first_horizon if is_cassandra(setting.model) else None)
    with located(setting.model):
        with located("--scenario"):
            pomdp = pomdp.with_parameters(scenario=setting.scenario)
        values, names = _set_values(setting), (*pomdp.function.names, DISCOUNT_RATE)
        with located("--set"):
            pomdp = pomdp.with_parameters({name: value for name, value in values.items() if name in names})
        terms = {name: value for name, value in values.items() if name not in names}
        if setting.feature:  # which makes new terms, so the terms are set after it
            with located("--feature"):
                pomdp = with_features(pomdp, texts_by_name(setting.feature))
        pomdp = pomdp.window(setting.ages, setting.horizon)
        with located("--set"):
            return pomdp.with_parameters(terms)


def load_policy(text: str, pomdp: POMDP, setting: Setting) -> PolicyLike:
    if not names_a_policy_file(text):
        return text
    # --set and --rewards change the rewards, but a graph was most likely solved for the model's own.
    own = load_window(replace(setting, values=None))
    return read_policy(text, pomdp, setting.belief, solved_for=own)


def noted_input(path: Path | None) -> Path | None:
    """A file that is read later, but counts as an input when the outputs are checked."""
    if path is not None:
        note_input(path)
    return path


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


def with_set_values(pomdp: POMDP, setting: Setting) -> POMDP:
    values = _set_values(setting)
    with located("--set"):
        return pomdp.with_parameters(values)


def _set_values(setting: Setting) -> dict[str, float]:
    with located("--set"):
        return numbers_by_name(setting.values, "NAME=VALUE")


def numbers_by_name(items: Iterable[str] | None, form: str = "TERM=VALUE") -> dict[str, float]:
    return parse_assignments(",".join(items), form) if items else {}
