"""The commands `evaluate` and `optimize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import Json, Policy, Population, Rewards, Setting, TimeLimit, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.errors import InputError, located

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP


def evaluate(
    setting: Setting,
    policy: Policy,
    files: Files,
    rewards: Rewards = None,
    population: Population = None,
    as_json: Json = False,
) -> None:
    """A policy's value, expected counts and cohort trace."""
    from pomdp_inverse.cli.setting import load_policy
    from pomdp_inverse.forward import evaluation
    from pomdp_inverse.report.forward import EVALUATION_TABLES, evaluation_report

    pomdp, notes = _with_rewards(setting, rewards, population)
    with located(setting.model):
        chosen = load_policy(policy, pomdp, setting)
    outputs = files.checked(EVALUATION_TABLES)
    with located(setting.model):
        found = evaluation.evaluate(pomdp, chosen, setting.belief, arithmetic=setting.arithmetic)
    show(
        as_json,
        found.to_dict() | {"notes": notes + found.notes},
        lambda: evaluation_report(found, notes),
        outputs=outputs,
    )


def optimize(
    setting: Setting,
    files: Files,
    adaptive: Annotated[
        bool, option("The best belief-dependent policy, as over an infinite horizon.", None, "--adaptive")
    ] = False,
    rewards: Rewards = None,
    population: Population = None,
    time_limit: TimeLimit = None,
    save: Annotated[Path | None, option("Save the policy, for --schedule.", "FILE.json")] = None,
    as_json: Json = False,
) -> None:
    """The best schedule, or the best belief-dependent policy."""
    from pomdp_inverse.formats.outputs import Output
    from pomdp_inverse.formats.policy_files import write_policy
    from pomdp_inverse.forward import evaluation
    from pomdp_inverse.report.forward import EVALUATION_TABLES, evaluation_report

    pomdp, notes = _with_rewards(setting, rewards, population)
    outputs = files.checked(EVALUATION_TABLES, Output(save, suffixes=(".json",)) if save else None)
    with located(setting.model):
        found = evaluation.optimize(
            pomdp, setting.belief, adaptive=adaptive or None, arithmetic=setting.arithmetic, time_limit=time_limit
        )

    def write_others() -> None:
        if save:
            write_policy(found.controller or found.policy, pomdp, save, overwrite=files.overwrite)

    show(
        as_json,
        found.to_dict() | {"notes": notes + found.notes},
        lambda: evaluation_report(found, notes),
        found.status == "optimal",
        outputs,
        write_others,
    )


def _with_rewards(setting: Setting, path: Path | None, population: str | None) -> tuple["POMDP", list[str]]:
    """The model under a saved result's rewards, over the result's ages unless others are given; and any notes."""
    from pomdp_inverse.cli.setting import load_window, with_set_values
    from pomdp_inverse.inverse.result import Result

    pomdp = load_window(setting)
    if path is None:
        if population is not None:
            raise InputError("--population chooses among a result's private terms. Add --rewards, or leave it out.")
        return pomdp, []
    result = Result.load(path)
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
        pomdp = with_set_values(result.apply(pomdp, population), setting)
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
