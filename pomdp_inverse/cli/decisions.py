"""The commands `recommend` and `sample`."""

from dataclasses import dataclass, replace
from typing import Annotated

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import Json, Policy, Population, Populations, Program, Setting, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.errors import located


@dataclass(frozen=True)
class Decision:
    """What a recommendation is for. Whatever is left out is as in the evidence."""

    for_model: Annotated[str | None, option("The model to decide in.", "MODEL")] = None
    for_scenario: Annotated[str | None, option("The scenario to decide in.", "NAME")] = None
    for_set: Annotated[list[str] | None, option("A parameter or a known reward there.", "NAME=VALUE")] = None
    for_ages: Annotated[str | None, option("The ages to decide for.", "FROM-TO")] = None
    for_horizon: Annotated[int | None, option("The epochs to decide for.", "N")] = None
    for_belief: Annotated[str | None, option("The belief to decide at.", "B")] = None
    among: Annotated[str | None, option("The schedules to choose from, as in --rivals; all by default.", "SET")] = None
    population: Population = None

    def setting(self, evidence: Setting) -> Setting:
        from pomdp_inverse.cli.setting import numbers_by_name

        own = Setting(self.for_model, ages=evidence.ages, horizon=evidence.horizon) if self.for_model else evidence
        if self.for_ages is not None:
            own = replace(own, ages=self.for_ages, horizon=self.for_horizon, belief=None)
        elif self.for_horizon is not None:
            own = replace(
                own,
                ages=own.ages and _from_the_same_age(own, self.for_horizon),
                horizon=None if own.ages else self.for_horizon,
            )
        replaced = numbers_by_name(self.for_set)
        kept = [
            item
            for text in own.values or ()
            for item in text.split(",")
            if item.partition("=")[0].strip() not in replaced
        ]
        belief = own.belief if self.for_belief is None else [self.for_belief]
        return replace(
            own, scenario=self.for_scenario or own.scenario, values=kept + (self.for_set or []), belief=belief
        )


def _from_the_same_age(setting: Setting, horizon: int) -> str:
    from pomdp_inverse.cli.setting import load_window

    timeline = load_window(replace(setting, scenario=None, values=None)).timeline
    # Just past the last epoch, since a whole age would bring its whole year.
    return f"{timeline.ages[0]:.9f}-{timeline.ages[0] + (horizon - 0.999) / timeline.epochs_per_year:.9f}"


def recommend(
    setting: Setting,
    policy: Policy,
    decision: Decision,
    options: Program,
    populations: Populations,
    files: Files,
    samples: Annotated[int | None, option("Sample the rewards, even where they are few.", "N")] = None,
    as_json: Json = False,
) -> None:
    """What all the rewards that explain a policy recommend for another population, belief or ages."""
    from pomdp_inverse.cli.populations import load_question, scenario_settings
    from pomdp_inverse.cli.setting import load_window, numbers_by_name
    from pomdp_inverse.errors import InputError
    from pomdp_inverse.report.questions import RECOMMENDATION_TABLES, recommendation_report
    from pomdp_inverse.studies.decisions import recommend as study

    question, there = load_question(setting, policy, options, populations), decision.setting(setting)
    if len(scenario_settings(there)) > 1:
        raise InputError("Say which scenario to decide in, with --for-scenario.")
    if imputed := [name for name in numbers_by_name(decision.for_set) if name in question.recipe.building["unknown"]]:
        raise InputError(
            f"--for-set: {imputed[0]} is imputed, so it takes every value that explains the policy. Leave it out."
        )
    pomdp = load_window(there)
    outputs = files.checked(RECOMMENDATION_TABLES)
    with located(setting.model), question.recipe.time_limit():
        found = study.recommend(
            question.program(),
            pomdp,
            there.belief,
            among=decision.among,
            population=decision.population,
            samples=samples,
            seed=populations.seed,
            **question.recipe.solving,
        )
    show(as_json, found.to_dict(), lambda: recommendation_report(found), found.status == "optimal", outputs)


def sample(
    setting: Setting,
    policy: Policy,
    options: Program,
    populations: Populations,
    files: Files,
    samples: Annotated[int, option("1,000 by default.", "N")] = 1000,
    as_json: Json = False,
) -> None:
    """Uniform samples of the rewards that explain a policy."""
    from pomdp_inverse.cli.populations import load_question
    from pomdp_inverse.report.questions import SAMPLE_TABLES, samples_report
    from pomdp_inverse.studies.decisions.sampling import sample_rewards

    question = load_question(setting, policy, options, populations)
    outputs = files.checked(SAMPLE_TABLES)
    with located(setting.model), question.recipe.time_limit():
        program = question.program()
        found = sample_rewards(program, samples, seed=populations.seed, **question.recipe.solving)
    show(as_json, found.to_dict(), lambda: samples_report(found, program.pomdp), outputs=outputs)
