"""The report of `learn`. It holds totals and estimates, and no row of any one person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pomdp_inverse.formats.model_schema import NOT_ESTIMABLE
from pomdp_inverse.learning.petousis import NORMALISATIONS, by_range
from pomdp_inverse.learning.records import Records
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.report import Facts, Panel, Paragraphs, Picture, Report, Section, Table, panel, plain_data

if TYPE_CHECKING:
    from pomdp_inverse.learning.given_model import LearnedTerms
    from pomdp_inverse.learning.learned import Learned

Parts = tuple[list[tuple[str, str]], list[str], list[Section]]  # facts, warnings and sections
_RATES = ("tn_rate", "fp_rate", "fn_rate", "tp_rate", "precision", "recall", "kappa")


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
    return f"{used}; {int(cohort.decisions.sum()):,} have an action"


def of_terms(learned: LearnedTerms) -> Parts:
    facts = [
        *(
            (f"Model of {group}" if group else "Model", f"{model.name}, {model.timeline.label}")
            for group, model in learned.models.items()
        ),
        ("Log-likelihood", f"{learned.log_likelihood:,.3f}, over {learned.decisions:,} decisions"),
    ]
    footnote = "Low and high are the ends of a 95% interval. The model's probabilities are taken as exact."
    table = Table("terms", "Terms", learned.terms.reset_index(), footnote=footnote, blank=NOT_ESTIMABLE)
    warnings = [f"{problem.capitalize()}: {meaning}" for problem, meaning in learned.problems.items()]
    return facts, warnings, [table, Paragraphs(learned.notes, "Notes")]


def of_process(learned: Learned, brief: bool) -> Parts:
    spec, detail = learned.records.spec, 0 if brief else None
    problems = {name: found for name, found in learned.problems.items() if name not in learned.failures}
    facts = [(name, "; ".join(found) or "converged") for name, found in problems.items()]
    facts.append(("Settings", ", ".join(f"{name} = {value}" for name, value in learned.settings.items())))
    warnings = [f"{name}, {key}: {meaning}" for name, found in problems.items() for key, meaning in found.items()]
    when = spec.visits.outcome.replace("next", "the next")
    sections = [
        *_reward_tables(learned),
        Table(
            "metrics",
            f"Held-out decisions, from {learned.folds} folds by person",
            learned.metrics[learned.metrics["epoch"] == "all"] if brief else learned.metrics,
            dict.fromkeys(_RATES, ".3f"),
            f"A positive is {spec.process.intervention}, and a case is {spec.process.target} at {when}. Kappa is the "
            "agreement with the recorded decisions. A dash is a rate with nothing to count."
            + ("" if learned.metrics["cases"].any() else " No decision has a case: see visits.outcome in the spec."),
            blank="-",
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
        f"At the first epoch. None: it is not chosen even when {process.target} is certain. The rest of the belief is "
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
            f"rewards are products, normalised by {learned.learner.settings.normalisation}.",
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
    process, chain, (_, moves, signals) = learned.records.spec.process, learned.fit.em.chain, learned.intervals
    footnote = (
        f"With 95% intervals. The log-likelihood is {learned.fit.em.history[-1]:,.3f}. An observation's action is the "
        "one before it." + " Rates are per year, or per unit of the column of times." * chain.has_rates
    )
    table, formats = learned.probabilities.drop(columns="estimable"), dict.fromkeys(["estimate", "low", "high"], ".4f")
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

    normalised = [
        curve(
            by_range(path),
            process.states if name.startswith("state") else process.actions,
            name,
            "reward, normalised by range",
        )
        for name, path in fits["petousis"].paths.items()
    ]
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
            "The petousis method with each step rule, from the same first step",
            normalised,
            "As in the paper, it is the normalised rewards that settle. The raw ones, below, keep growing.",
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
