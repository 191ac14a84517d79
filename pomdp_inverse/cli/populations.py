"""From the options that name scenarios, draws or other models to a program's evidence."""

from dataclasses import dataclass, replace

from pomdp_inverse.cli.options import Populations, Program, Setting
from pomdp_inverse.cli.recipe import recipe_for, shaped
from pomdp_inverse.cli.setting import load_policy, load_window, pairs
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.draws_file import read_draws
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.sensitivity.draws import draw_models

_MOST_POPULATIONS = 1_000


@dataclass(frozen=True)
class Question:
    """All that the options say of one inverse program."""

    pomdp: POMDP
    designated: PolicyLike | list[Evidence]
    belief: BeliefsLike
    recipe: Recipe

    def program(self) -> InverseProgram:
        return self.recipe.build(self.pomdp, self.designated, self.belief)


def load_question(setting: Setting, policy: str, options: Program, populations: Populations) -> Question:
    settings = scenario_settings(setting)
    pomdp = load_window(settings[0])
    with located(setting.model):
        pomdp = shaped(pomdp, options)
        recipe = recipe_for(pomdp, setting, options, populations.are_drawn)
    recipe = recipe.with_options(private=populations.private)
    if len(settings) == 1 and not populations.also and not populations.are_drawn:
        with located(setting.model):
            return Question(pomdp, load_policy(policy, pomdp, setting), setting.belief, recipe)
    pieces = [(own, policy) for own in settings]
    with located("--also"):
        for name, text in pairs(populations.also):
            is_scenario = name in pomdp.scenarios
            pieces.append(
                (replace(setting, scenario=name) if is_scenario else replace(setting, model=name, scenario=None), text)
            )
    evidence = []
    for own, text in pieces:
        process = load_window(own)
        with located(own.model):
            evidence.append(Evidence(load_policy(text, process, own), setting.belief, process=process))
    if populations.are_drawn:
        evidence = _in_draws(evidence, populations)
    return Question(pomdp, _weighted(evidence, recipe), None, recipe.with_options(weights=None))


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


def _in_draws(evidence: list[Evidence], populations: Populations) -> list[Evidence]:
    first, *others = evidence
    if others or first.process is None:
        raise InputError("Draws are of one model in one scenario. Leave out --also, and name at most one scenario.")
    source = populations.from_draws
    if (populations.draws or (len(read_draws(source, first.process)[0]) if source else 0)) > _MOST_POPULATIONS:
        raise InputError(
            f"Each draw has its own search, so the limit is {_MOST_POPULATIONS:,}. Ask for fewer with --draws."
        )
    models = draw_models(first.process, populations.draws, from_draws=source, seed=populations.seed)
    return [replace(first, process=model, label=f"draw {number}") for number, model in enumerate(models, 1)]


def _weighted(evidence: list[Evidence], recipe: Recipe) -> list[Evidence]:
    weights = recipe.building.get("weights") or [1.0] * len(evidence)
    if len(weights) != len(evidence):
        raise InputError(f"--belief-weights: there are {len(weights)} for {len(evidence)} populations. Give one each.")
    return [replace(item, weight=weight) for item, weight in zip(evidence, weights, strict=True)]
