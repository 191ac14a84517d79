"""The report of `learn`. It holds totals and estimates, and no row of any one person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pomdp_inverse.formats.model_schema import NOT_ESTIMABLE
from pomdp_inverse.learning.checking import POOR_FIT
from pomdp_inverse.learning.petousis import AUTHORS_STEP, NORMALISATIONS, by_range, iterations_to_settle
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.validation import RATES
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.report import Facts, Panel, Paragraphs, Picture, Report, Section, Table, panel, plain_data

if TYPE_CHECKING:
    from pomdp_inverse.learning.learned import Learned
    from pomdp_inverse.learning.learned_terms import LearnedTerms

Parts = tuple[list[tuple[str, str]], list[str], list[Section]]  # facts, warnings and sections
_MOST_PANELS = 6


def learning_report(learned: Learned | LearnedTerms, own: Parts, brief: bool) -> Report:
    """`own` is what `of_terms` or `of_process` gave."""
    records = learned.records
    facts, warnings, sections = own
    audit = records.audit[records.audit["rows"] > 0] if brief else records.audit
    return Report(
        f"Learned from {'simulated records' if records.simulated else 'records'}: {records.spec.name}",
        [
            Paragraphs([*records.caveats, *learned.summary]),
            Facts([("Records", _counted(records)), *facts]),
            Paragraphs([*records.warnings, *warnings], "Warnings"),
            Table("audit", "What was found in the rows", audit),
            *sections,
        ],
    )


def _counted(records: Records) -> str:
    cohort = records.cohort
    used = f"{int(cohort.visited.sum()):,} visits of {len(cohort):,} people, from {records.rows_read:,} rows"
    used += f", in {records.clusters.max() + 1:,} clusters" * bool(records.spec.visits.cluster)
    return f"{used}; {int(cohort.decisions.sum()):,} have an action" if records.spec.action else used


def of_terms(learned: LearnedTerms) -> Parts:
    facts = [
        *(
            (f"Model of {group}" if group else "Model", f"{model.name}, {model.timeline.label}")
            for group, model in learned.models.items()
        ),
        ("Log-likelihood", f"{learned.log_likelihood:,.3f}, over {learned.decisions:,} decisions"),
    ]
    unit = "cluster" if learned.records.spec.visits.cluster else "person"
    footnote = f"Low and high are the ends of a 95% interval. It allows for several decisions from one {unit}"
    if (learned.uncertainty["from the parameters"] > 0).any():
        footnote += ", and for the parameters' distributions."
    else:
        footnote += ", and takes the model's probabilities as exact. Give its parameters distributions to widen it."
    checked, tag = learned._checked, " (simulated)" if learned.records.simulated else ""
    pairs = learned.predictions[["action", "by"]].drop_duplicates().sort_values("action", kind="stable").to_numpy()
    panels = [panel("predicted", learned.predictions, by, action, action + tag) for action, by in pairs[:_MOST_PANELS]]
    sections: list[Section] = [
        Table("terms", "Terms", learned.terms.reset_index(), footnote=footnote, blank=NOT_ESTIMABLE),
        Table(
            "uncertainty",
            "Where the standard errors come from, and the value if the end of a record had a reward",
            learned.uncertainty.replace(np.inf, np.nan).reset_index(),
            blank="-",
        ),
        Table(
            "log_likelihoods",
            f"Held-out decisions, from {checked.folds} folds by person",
            checked.held_out.drop(columns="lead").reset_index(),
            {"share right": ".1%"},
            "The log-likelihood is per decision. The logistic baseline knows the last two results and the last action.",
        ),
        Table("predictions", "Predicted and observed actions", learned.predictions, shown=0),
        Picture(
            "predicted", "Predicted against observed actions", panels, "A band of the belief is labelled by its mean."
        ),
        Paragraphs(learned.notes, "Notes"),
    ]
    warnings = [f"{problem.capitalize()}: {why}" for problem, why in learned.problems.items() if problem != POOR_FIT]
    return facts, warnings, sections


def of_process(learned: Learned, brief: bool) -> Parts:
    spec, detail = learned.records.spec, 0 if brief else None
    problems = {name: found for name, found in learned.problems.items() if name not in learned.failures}
    facts = [(name, "; ".join(found) or "converged") for name, found in problems.items()]
    owners = {problem: name for name, found in reversed(problems.items()) for problem in found.items()}  # each once
    warnings = [f"{name}, {key}: {meaning}" for (key, meaning), name in reversed(owners.items())]
    if not learned.fit.rewards:
        return facts, warnings, [*_process_tables(learned, brief=False)]
    facts.append(("Settings", ", ".join(f"{name} = {value}" for name, value in learned.settings.items())))
    when = spec.visits.outcome.replace("next", "the next")
    sections = [
        *_reward_tables(learned),
        Table(
            "metrics",
            f"Held-out decisions, from {learned.folds} folds by person",
            learned.metrics[learned.metrics["epoch"] == "all"] if brief else learned.metrics,
            dict.fromkeys(RATES, ".3f"),
            f"A positive is {spec.process.intervention}, and a case is {spec.process.target} at {when}. Kappa is the "
            "agreement with the recorded decisions. A dash is a rate with nothing to count."
            + " Nobody knows who was missed, so each visit counts by the fitted chance of a case."
            * spec.is_target_hidden
            + ("" if learned.metrics["cases"].any() else " No decision has a case: see visits.outcome in the spec."),
            blank="-",
        ),
        Table(
            "table_2",
            "All the rows of the paper's Table 2",
            learned.table_2,
            dict.fromkeys(RATES, ".3f"),
            "Training is the fit to everyone. Until an intervention, a person leaves once that policy has advised one. "
            "Post-screening sets each person's last decision against a diagnosis after their last visit.",
            detail,
            "-",
        ),
        Table(
            "log_likelihoods",
            "Held-out log-likelihood per decision",
            pd.DataFrame(learned.log_likelihoods.items(), columns=["policy", "log-likelihood"]),
        ),
        *_process_tables(learned, brief),
    ]
    if "petousis" not in learned.failures:
        title = "The petousis rewards under each normalisation"
        sections.append(Table("normalisations", title, _normalisations(learned), shown=detail))
    return facts, warnings, [*sections, *_pictures(learned)]


def _reward_tables(learned: Learned) -> list[Table]:
    spec, process, estimates = learned.records.spec, learned.records.spec.process, learned.estimates.reset_index()
    shares = zip(process.states, learned.fit.others, strict=True)
    footnote = (
        f"At the first epoch{', with the covariates at 0' * (learned.records.cohort.covariates is not None)}. "
        f"None: it is not chosen even when {process.target} is certain. The rest of the belief is "
        f"shared as on average: {', '.join(f'{state} {share:.2f}' for state, share in shares if share > 1e-200)}."
    )
    if also := _other_reasons(learned):
        footnote += f" The causal rewards favour it in {', '.join(also)}, so the threshold depends on that share."
    numbers = ["estimate", "low", "high"] if len(learned.resampled) else ["estimate"]
    if len(learned.resampled):
        footnote += f" Intervals are 95%, from {len(learned.resampled)} refits on resampled people."
    if spec.simulation and learned.records.simulated:
        footnote += f" The planted threshold is {spec.simulation.threshold:g}."
    is_threshold, formats = estimates["quantity"] == "threshold", dict.fromkeys(numbers, ".4g")
    return [
        Table(
            "thresholds",
            f"The belief in {process.target} above which {process.intervention} is chosen",
            estimates.loc[is_threshold & estimates["estimable"], ["method", *numbers]].replace(np.inf, np.nan),
            formats,
            footnote,
            blank="none",
        ),
        Table(
            "rewards",
            "Rewards",
            estimates.loc[~is_threshold, ["method", "quantity", *numbers]],
            formats,
            f"Choices reveal only differences, so the causal method fixes {process.actions[0]} at 0. The petousis "
            f"rewards are products, normalised by {learned.learner.settings.normalisation}. The scaled ones are ours: "
            f"those of {process.target} are multiplied until {process.intervention} is as common as in the records.",
            blank=NOT_ESTIMABLE,
        ),
    ]


def _other_reasons(learned: Learned) -> list[str]:
    """A threshold says little where another state calls for the intervention too."""
    spec, corners = learned.records.spec, np.eye(len(learned.fit.others))
    values = learned.fit.causal.action_values(np.zeros(len(corners), dtype=np.intp), corners)
    gains = zip(spec.process.states, values[:, spec.intervention] - values[:, 0], strict=True)
    return [state for state, gain in gains if gain > 1e-6 and state != spec.process.target]


def _process_tables(learned: Learned, brief: bool) -> list[Table]:
    process, chain, (_, moves, signals, *_) = learned.records.spec.process, learned.fit.em.chain, learned.intervals
    footnote = (
        f"With 95% intervals. The log-likelihood is {learned.process_log_likelihood:,.3f}."
        + " An observation's action is the one before it." * ("observations" in process.action_changes)
        + " They hold where all the covariates are 0." * bool(len(chain.effects))
        + " Rates are per year, or per unit of the column of times." * chain.has_rates
    )
    table, formats = learned.probabilities.drop(columns="estimable"), dict.fromkeys(["estimate", "low", "high"], ".4g")
    effects, digits = learned.effects.drop(columns="estimable"), dict.fromkeys(["ratio", "low", "high"], ".4g")
    ratios = f"One unit more multiplies the {'rate' if chain.has_rates else 'odds against staying'} by the ratio."
    index = pd.MultiIndex.from_product([process.actions, process.states], names=["(action)", "(state)"])

    def matrix(key: str, array: Floats, is_estimable: Bools, outcomes: list[str]) -> Table:
        cells = np.where(is_estimable, array.astype(object), NOT_ESTIMABLE).reshape(len(index), -1)
        return Table(key, key, pd.DataFrame(cells, index, outcomes).reset_index(), shown=0)

    return [
        Table(
            "probabilities",
            "The process",
            table,
            formats,
            footnote,
            0 if brief and not chain.has_rates else None,
            NOT_ESTIMABLE,
        ),
        *[Table("effects", "The covariates' effects on the moves", effects, digits, ratios, blank=NOT_ESTIMABLE)]
        * bool(len(effects)),
        matrix("transitions", chain.transition, moves.is_estimable, process.states),
        matrix("observations", chain.observation, signals.is_estimable, process.observations),
    ]


def _normalisations(learned: Learned) -> pd.DataFrame:
    process, raw = learned.records.spec.process, learned.fit.petousis.parts
    rows = {name: [*scale(raw["state"]), *scale(raw["action"])] for name, scale in NORMALISATIONS.items()}
    columns = [*(f"state {name}" for name in process.states), *(f"action {name}" for name in process.actions)]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("normalisation").reset_index()


def _pictures(learned: Learned) -> list[Picture]:
    process, fits = learned.records.spec.process, learned.fit.rewards
    tag = " (simulated)" if learned.records.simulated else ""

    def curve(path: Floats, names: list[str], title: str, y: str) -> Panel:
        return panel("convergence", path, names, title + tag, y)

    paths, first = fits["petousis"].paths, learned.learner.settings.first_step
    rules = {"adaptive step": f"adaptive, from {first:g}", "the author's fixed step": f"fixed at {AUTHORS_STEP:g}"}
    normalised = [
        curve(by_range(paths[f"{mdp} MDP, {rule}"]), names, f"{mdp} MDP: {words}", "reward, normalised by range")
        for mdp, names in (("state", process.states), ("action", process.actions))
        for rule, words in rules.items()
    ]
    adaptive, small, large = (
        "never" if count is None else f"after {count}"
        for rule in (*rules, "fixed step")
        for count in [iterations_to_settle(paths[f"state MDP, {rule}"], paths["state MDP, adaptive step"][-1])]
    )
    raw = fits["petousis"].paths[f"state MDP, {learned.learner.settings.step} step"]
    deciding = [state for state, is_gone in zip(process.states, learned.learner.gone, strict=True) if not is_gone]
    causal_names = [f"{action}@{state}" for action in process.actions[1:] for state in deciding]
    fitting = [
        curve(np.array(learned.fit.em.history)[:, None], ["log-likelihood"], "EM", "log-likelihood"),
        curve(fits["causal"].paths["Fisher scoring"], causal_names, "causal, by Fisher scoring", "reward"),
        curve(raw, process.states, "petousis, state MDP", "reward, not normalised"),
    ]
    measures = [panel("held_out", learned.metrics, measure, f"Held out{tag}") for measure in ("recall", "fp_rate")]
    return [
        Picture("held_out", "Held-out decisions by epoch", measures),
        Picture(
            "figure_3",
            "The paper's Figure 3, with its first author's two step sizes",
            normalised,
            f"Within {learned.learner.settings.iterations} iterations, the states' rewards reach the adaptive rule's "
            f"final ones {adaptive} with that rule, {small} with the fixed step of {AUTHORS_STEP:g}, and {large} with "
            f"one of {first:g}. The last shows what is gained by the larger first step alone. It is the "
            "normalised rewards that settle. The raw ones, below, keep growing.",
        ),
        Picture("convergence", "Convergence", fitting),
    ]


def records_as_data(records: Records) -> dict[str, Any]:
    return {
        "format": 1,
        "name": records.spec.name,
        "simulated": records.simulated,
        "caveats": records.caveats,
        "warnings": records.warnings,
        "rows": records.rows_read,
        "visits": int(records.cohort.visited.sum()),
        "people": len(records.cohort),
        "audit": plain_data(records.audit),
    }
