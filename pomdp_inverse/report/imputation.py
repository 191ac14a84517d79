"""The report on an inverse program's result."""

import functools

import numpy as np
import pandas as pd

from pomdp_inverse.inverse.components import has_variable_tolerance
from pomdp_inverse.inverse.diagnostics.ranges import is_quick_to_measure
from pomdp_inverse.inverse.formulation import without_policy_rows
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.record import Record
from pomdp_inverse.inverse.result import Result, users_variables
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.wording import in_words
from pomdp_inverse.report.document import Document, Facts, Panel, Paragraphs, Picture, Section, Table, plots
from pomdp_inverse.report.forward import belief_words, expected_table

IMPUTATION_TABLES = (
    "rewards",
    "single_rewards",
    "parameters",
    "own_variables",
    "ranges",
    "expected",
    "binding_rivals",
    "beliefs",
    "duals",
    "reduced_costs",
    "conflict",
    "closest",
)
_TERMS_SIDE_BY_SIDE = 3
_MOST_RANGES = 60
_UNUSED = "none"


def imputation_report(result: Result, program: InverseProgram) -> Document:
    record, pomdp = result.record, program.pomdp
    sections: list[Section] = [Paragraphs([record.summary]), input_facts(record), _verdict(record, program)]
    if record.regret is not None:
        binding = result.binding_rivals.rename(columns={"description": "rival"})[["rival", "dual"]]
        sections += [
            *_rewards(result, record),
            Table("parameters", "Parameters", result.parameters.reset_index(), blank=_UNUSED),
            Table("own_variables", "Your variables", users_variables(result).reset_index(), shown=20, blank=_UNUSED),
            _ranges(result, record, pomdp),
            expected_table(record.expected, pomdp.discount < 1),
            Table(
                "binding_rivals",
                "Binding rivals",
                binding,
                footnote="The dual is the objective's change per unit by which that rival's row is relaxed.",
                shown=6,
            ),
        ]
        if len(record.beliefs) > 1:
            beliefs = result.beliefs.reset_index()[["label", "weight", "value", "regret"]]
            kind = "population" if record.has_populations else "belief"
            worst_first = beliefs.rename(columns={"label": kind}).sort_values("regret", ascending=False, kind="stable")
            sections.append(
                Table("beliefs", f"By {kind}, greatest regret first", worst_first, {"regret": ".3g"}, shown=8)
            )
        sections += [
            Table("duals", "Constraints", result.duals.reset_index(), shown=0),
            Table("reduced_costs", "Variables", result.reduced_costs.reset_index(), shown=0),
        ]
        sections.insert(3, Picture("rewards", "Pictures", _panels(result, program)))
    sections += [
        *failure_sections(record),
        Paragraphs([*record.notes, *filter(None, [pomdp.presentation.caveat])], "Notes"),
    ]
    return Document(f"Imputed rewards: {record.model}, {pomdp.timeline.label}", sections)


def failure_sections(record: Record) -> list[Section]:
    conflict = pd.DataFrame([(m.kind, m.description) for m in record.conflict], columns=["kind", "constraint"])
    closest = pd.DataFrame(
        [(row.term, row.ages, row.value) for row in record.closest], columns=["term", f"{record.time_unit}s", "mean"]
    )
    repairs = [repair.description for repair in record.repairs]
    if record.conflict and not repairs:
        repairs = ["Relaxing one family of constraints is not enough. Remove a member of the conflict."]
    return [
        Table(
            "conflict",
            "Conflict: these cannot all hold, though any one fewer can",
            conflict,
            footnote="A rival's row says that the designated policy is at least as good as it.",
            shown=40,
        ),
        Paragraphs(repairs, "Smallest repairs: any one is enough"),
        Table("closest", "The rewards of the least regret: each term's mean", closest, shown=40),
    ]


def _panels(result: Result, program: InverseProgram) -> list[Panel]:
    """Per-epoch ranges and the polygon take many solves, so they are added only where those are quick."""
    ranges, names = result.ranges, program.unknowns.names
    measured = len(ranges) > 0 and bool(ranges["exact"].all() and np.isfinite(ranges[["low", "high"]]).all(axis=None))
    quick = measured and is_quick_to_measure(program) and without_policy_rows(program).is_linear
    per_epoch = functools.cache(lambda: program.ranges() if quick and len(program.unknowns) <= _MOST_RANGES else None)
    polygon = functools.cache(lambda: program.polygon(*names))
    panels: list[Panel] = [lambda ax: plots().rewards(result, per_epoch(), ax)] if names else []
    if quick and len(names) == 2:
        panels.append(lambda ax: plots().feasible_set(polygon(), result, ax))
    return panels


def input_facts(record: Record) -> Facts:
    beliefs = belief_words({belief.label: belief.belief for belief in record.beliefs}, record.time_unit)
    how = {"joint": ", jointly", "average": ", solved apart and averaged"}[record.combine]
    return Facts(
        [
            ("Designated", " | ".join(dict.fromkeys(belief.description for belief in record.beliefs))),
            ("Populations", in_words([belief.label for belief in record.beliefs]) + how)
            if record.has_populations
            else ("Belief", beliefs + (how if len(record.beliefs) > 1 else "")),
            ("Rivals", record.rivals),
            ("Constraints", "; ".join(["reward bounds", *record.constraints_in_force])),
            ("Method", f"{record.arithmetic} arithmetic, solved by {record.solver}"),
        ]
    )


def _verdict(record: Record, program: InverseProgram) -> Facts:
    rows = [("Status", f"{record.status}. {record.message}" if record.message else record.status)]
    meaning = {
        stage.objective.name: f" ({stage.objective.meaning})" for stage in program.stages if stage.objective.meaning
    }
    stages = [name if value is None else f"{name} {value:.10g}{meaning.get(name, '')}" for name, value in record.stages]
    rows.append(("Objective", ", then ".join(stages)))
    if record.regret is not None and record.regret_bound is not None:
        proven = record.regret_bound - record.regret <= record.precision
        regret = f"{record.regret:.6g}" + ("" if proven else f" to {record.regret_bound:.6g}")
        among = "rivals" if record.ties_among_all else "rivals examined"
        rows += [
            ("Regret", f"{regret} by an independent forward check (precision {record.precision:.2g})"),
            ("Ties", f"{record.ties:,} of {record.ties_among:,} {among}"),
            ("Value", f"{record.value:.10g}"),
        ]
        if record.regret > record.precision and len(record.beliefs) == 1:
            rows.append(("Best rival", str(record.beliefs[0].best_rival)))
        if has_variable_tolerance(program.model) and len(record.tolerance_used) > 1:
            rows.append(
                (
                    "Tolerances",
                    ", ".join(f"{group}: {used:.4g}" for group, used in record.tolerance_used.items()),
                )
            )
    return Facts(rows)


def _rewards(result: Result, record: Record) -> list[Table]:
    varying = [name for name in record.unknown if record.per[name] != "one"]
    by_age = result.rewards[varying]
    given = {name: record.known.get(name, [np.nan] * len(record.ages)) for name in record.unknown}
    if len(varying) <= _TERMS_SIDE_BY_SIDE:
        columns: dict[str, object] = {record.time_unit: record.ages}
        schedules = {belief.schedule for belief in record.beliefs}
        if len(schedules) == 1 and len(actions := schedules.pop().split(",")) == len(record.ages) > 1:
            columns["action"] = actions
        for name in varying:
            columns |= {f"{name} imputed": by_age[name].to_numpy(), f"{name} known": given[name]}
        frame = pd.DataFrame(columns if varying else {})
    else:
        rows = [(name, *row) for name in varying for row in zip(record.ages, by_age[name], given[name], strict=True)]
        frame = pd.DataFrame(rows, columns=["term", record.time_unit, "imputed", "known"])
    values = {**result.rewards.iloc[0], **result.terminal_rewards} if record.rewards else dict(result.terminal_rewards)
    singles = [(name, values[name], np.mean(given[name])) for name in record.unknown if name not in varying]
    known = '"known" is the value that the model gives, from the literature or the user.'
    if by_age.isna().any(axis=None):
        known += " An imputed value of none is undetermined."
    return [
        Table("rewards", f"Rewards by {record.time_unit}", frame, footnote=known, blank=_UNUSED),
        Table(
            "single_rewards",
            "Rewards",
            pd.DataFrame(singles, columns=["term", "imputed", "known"]),
            blank=_UNUSED,
        ),
    ]


def _ranges(result: Result, record: Record, pomdp: POMDP) -> Table:
    ranges = result.ranges.reset_index()
    bounds = np.array([pomdp.term(name).bounds for name in ranges["term"]]).reshape(-1, 2)
    uninformed = np.isclose(ranges[["low", "high"]], bounds, rtol=1e-9, atol=1e-12).all(axis=1)
    ranges["range is"] = np.where(~ranges["exact"], "outer bound", np.where(uninformed, "just the bounds", "exact"))
    names = {"ages": f"{record.time_unit}s", "value": "imputed mean", "low": "least", "high": "greatest"}
    return Table(
        "ranges",
        "What the policy identifies: each mean's range over all the rewards that explain it",
        ranges.drop(columns="exact").rename(columns=names),
        blank=_UNUSED,
    )
