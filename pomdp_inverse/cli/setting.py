"""From the shared options to a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pomdp_inverse.cli.options import Setting
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.catalog import is_cassandra, load
from pomdp_inverse.formats.policy_files import names_a_policy_file, read_policy
from pomdp_inverse.process.beliefs import parse_assignments
from pomdp_inverse.process.features import with_features
from pomdp_inverse.process.pomdp import POMDP, PolicyLike


def load_window(setting: Setting) -> POMDP:
    pomdp = load(setting.model, setting.horizon if is_cassandra(setting.model) else None)
    with located(setting.model):
        if setting.feature:
            with located("--feature"):
                pomdp = with_features(pomdp, dict(pairs(setting.feature)))
        return with_set_values(pomdp.window(setting.ages, setting.horizon), setting)


def load_policy(text: str, pomdp: POMDP, setting: Setting) -> PolicyLike:
    if not names_a_policy_file(text):
        return text
    # --set and --rewards change the rewards, but a graph was most likely solved for the model's own.
    own = load_window(replace(setting, values=None))
    return read_policy(text, pomdp, setting.belief, solved_for=own)


def pairs(items: Iterable[str] | None) -> Iterator[tuple[str, str]]:
    for item in items or ():
        name, equals, text = item.partition("=")
        if not equals:
            raise InputError(f"Cannot read {item!r}. Write NAME=VALUE.")
        yield name.strip(), text.strip()


def with_set_values(pomdp: POMDP, setting: Setting) -> POMDP:
    with located("--set"):
        return pomdp.with_values(numbers_by_name(setting.values))


def numbers_by_name(items: Iterable[str] | None) -> dict[str, float]:
    return parse_assignments(",".join(items), "TERM=VALUE") if items else {}
