"""The commands `impute`, `recommend` and `sample`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import pomdp_inverse as pi
from pomdp_inverse import InputError, LimitError
from pomdp_inverse.cli.inputs import load_question, load_window, numbers_by_name, scenario_settings
from pomdp_inverse.cli.options import Files, Jobs, Json, Policy, Population, Populations, Program, Setting, option
from pomdp_inverse.cli.output import check_files, counter, show, tell
from pomdp_inverse.errors import located, unknown_name


def impute(
    setting: Setting,
    policy: Policy,
    options: Program,
    populations: Populations,
    files: Files,
    ranges: Annotated[str, option("auto (default), outer, exact or none.", "KIND")] = "auto",
    save: Annotated[Path | None, option("Save the result, for --rewards or --prior.", "FILE.json")] = None,
    export: Annotated[Path | None, option("Write the program as .lp, .mps or .tex.", "FILE")] = None,
    route: Annotated[
        str, option("For unknown parameters: profile (default), or pyomo with --solver scip.", "NAME")
    ] = "profile",
    points: Annotated[int | None, option("A profile's points per parameter.", "N")] = None,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """The rewards or parameters that make a policy the best one."""
    question = load_question(setting, policy, options, populations)
    recipe = question.recipe.with_options(ranges=ranges)
    if route not in ("profile", "pyomo"):
        raise unknown_name("route", route, ["profile", "pyomo"])
    terms, parameters = recipe.imputed(question.pomdp)
    is_profile = route == "profile" and bool(parameters)
    if route != "profile" and not parameters:
        raise InputError("--route is for unknown parameters. Name one with --unknown, or leave it out.")
    if (points is not None or jobs != 1) and not is_profile:
        flag = "--jobs" if points is None else "--points"
        raise InputError(f"{flag} is for a profile. Name a parameter with --unknown, and leave out --route.")
    if populations.seed and populations.draws is None:
        raise InputError("--seed is for draws. Add --draws, or leave it out.")
    if is_profile:
        if save or export:
            raise InputError("A profile is many programs, so there is no one to save or export. Use --out or --json.")
        check_files(files, pi.Profile.TABLES)
        with located(setting.model):
            found = pi.profile(
                question.pomdp,
                question.designated,
                parameters,
                question.belief,
                points=points,
                jobs=jobs,
                progress=counter("Points"),
                recipe=recipe,
                unknown=terms,
            )
        show(as_json, found.to_dict(), found.report, found.status == "optimal", files)
        return
    saved = pi.files.Output(save, suffixes=(".json",)) if save else None
    exported = pi.files.Output(export, suffixes=(".lp", ".mps", ".tex")) if export else None
    check_files(files, pi.Result.TABLES, saved, exported)
    with located(setting.model), recipe.limited():
        program = question.program()
        if export and export.suffix.lower() != ".tex" and program.has_nonlinear_constraints:
            raise InputError(f"Cannot write {export}: LP and MPS files cannot hold this nonlinear program.")
        result = program.solve(**recipe.solving, progress=counter("Ranges"))

    def write_others() -> None:
        if save:
            result.save(save, overwrite=files.overwrite)
        if export:
            try:
                program.export(export, solver=recipe.solver, overwrite=files.overwrite)
            except LimitError as error:  # the result is still worth having
                tell(str(error))

    is_solved = result.status == "optimal"
    show(as_json, result.to_dict(brief=True), lambda: result.report(program), is_solved, files, write_others)


@dataclass(frozen=True)
class NewDecision:
    """What a recommendation is for. Whatever is left out is as in the evidence."""

    for_model: Annotated[str | None, option("The model to decide in.", "MODEL")] = None
    for_scenario: Annotated[str | None, option("The scenario to decide in.", "NAME")] = None
    for_set: Annotated[list[str] | None, option("A parameter or a known reward there.", "NAME=VALUE")] = None
    for_ages: Annotated[str | None, option("The ages to decide for.", "FROM-TO")] = None
    for_horizon: Annotated[int | None, option("The epochs to decide for.", "N")] = None
    for_belief: Annotated[str | None, option("The belief to decide at.", "B")] = None
    among: Annotated[
        str | None, option("The policies to choose from, as in --rivals; all schedules by default.", "SET")
    ] = None
    population: Population = None

    def setting(self, evidence: Setting) -> Setting:
        own = Setting(self.for_model, ages=evidence.ages, horizon=evidence.horizon) if self.for_model else evidence
        if self.for_ages is not None:
            own = replace(own, ages=self.for_ages, horizon=self.for_horizon, belief=None)
        elif self.for_horizon is not None and own.ages:
            own = replace(own, ages=_from_the_same_age(own, self.for_horizon), horizon=None)
        elif self.for_horizon is not None:
            own = replace(own, horizon=self.for_horizon)
        replaced = numbers_by_name(self.for_set)
        earlier = [item for text in own.values or () for item in text.split(",")]
        kept = [item for item in earlier if item.partition("=")[0].strip() not in replaced]
        belief = own.belief if self.for_belief is None else [self.for_belief]
        return replace(
            own, scenario=self.for_scenario or own.scenario, values=kept + (self.for_set or []), belief=belief
        )


def _from_the_same_age(setting: Setting, horizon: int) -> str:
    timeline = load_window(replace(setting, scenario=None, values=None)).timeline
    # Just past the last epoch, since a whole age would bring its whole year.
    return f"{timeline.ages[0]:.9f}-{timeline.ages[0] + (horizon - 0.999) / timeline.epochs_per_year:.9f}"


def recommend(
    setting: Setting,
    policy: Policy,
    decision: NewDecision,
    options: Program,
    populations: Populations,
    files: Files,
    samples: Annotated[int | None, option("Sample the rewards, even where they are few.", "N")] = None,
    as_json: Json = False,
) -> None:
    """What all the rewards that explain a policy recommend for another population, belief or ages."""
    question, there = load_question(setting, policy, options, populations), decision.setting(setting)
    if len(scenario_settings(there)) > 1:
        raise InputError("Say which scenario to decide in, with --for-scenario.")
    if imputed := [name for name in numbers_by_name(decision.for_set) if name in (question.recipe.unknown or ())]:
        raise InputError(
            f"--for-set: {imputed[0]} is imputed, so it takes every value that explains the policy. Leave it out."
        )
    pomdp = load_window(there)
    check_files(files, pi.Recommendation.TABLES)
    with located(setting.model), question.recipe.limited():
        found = pi.recommend(
            question.program(),
            pomdp,
            there.belief,
            among=decision.among,
            population=decision.population,
            samples=samples,
            seed=populations.seed,
            **question.recipe.solving,
        )
    show(as_json, found.to_dict(), found.report, found.status == "optimal", files)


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
    question = load_question(setting, policy, options, populations)
    check_files(files, pi.Samples.TABLES)
    with located(setting.model), question.recipe.limited():
        found = pi.sample_rewards(question.program(), samples, seed=populations.seed, **question.recipe.solving)
    show(as_json, found.to_dict(), found.report, files=files)
