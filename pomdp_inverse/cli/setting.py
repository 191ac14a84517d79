"""From the shared options to a model."""

from collections.abc import Iterable

from pomdp_inverse.cli.options import Setting
from pomdp_inverse.errors import located
from pomdp_inverse.formats.catalog import load
from pomdp_inverse.process.beliefs import parse_assignments
from pomdp_inverse.process.pomdp import POMDP


def load_window(setting: Setting) -> POMDP:
    pomdp = load(setting.model)
    with located(setting.model):
        return with_set_values(pomdp.window(setting.ages, setting.horizon), setting)


def with_set_values(pomdp: POMDP, setting: Setting) -> POMDP:
    with located("--set"):
        return pomdp.with_values(numbers_by_name(setting.values))


def numbers_by_name(items: Iterable[str] | None) -> dict[str, float]:
    return parse_assignments(",".join(items), "TERM=VALUE") if items else {}
