"""The report on an inverse program's result."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pomdp_inverse import round_off
from pomdp_inverse.forward.evaluation import expected_table
from pomdp_inverse.inverse.compiling import without_policy_rows
from pomdp_inverse.inverse.record import Record
from pomdp_inverse.report import Facts, Panel, Paragraphs, Picture, Report, Section, Table, panel
from pomdp_inverse.wording import describe_arithmetic, describe_beliefs, describe_range, in_words

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram
    from pomdp_inverse.inverse.result import Result

_TERMS_SIDE_BY_SIDE = 3
_MOST_RANGES = 60
_MOST_ROWS = 40
_UNUSED = "none"


def result_report(result: Result, program: InverseProgram | None) -> Report:
    record = result.record
    sections: list[Section] = [Paragraphs([record.summary]), _inputs(record), _verdict(record)]
    if record.regret is not None:
        binding = result.binding_rivals.rename(columns={"description": "rival"})[["rival", "dual"]]
        sections += [
            *_rewards(result, record),
            Table("parameters", "Parameters", result.parameters.reset_index(), blank=_UNUSED),
            Table("own_variables", "Your variables", _users_variables(result).reset_index(), shown=20, blank=_UNUSED),
            _ranges(result, record),
            expected_table(record.expected, record.is_discounted, record.is_average),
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
    title = ", ".join(filter(None, [f"Imputed rewards: {record.model}", record.time_label]))
    return Report(title, [*sections, *_failure(record)]).with_notes([*record.notes, record.caveat])


def _failure(record: Record) -> list[Section]:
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
        Paragraphs(repairs, "Smallest repairs: any one is enough", "repairs"),
        Table("closest", "The rewards of the least regret: each term's mean", closest, shown=40),
    ]


def _panels(result: Result, program: InverseProgram | None) -> list[Panel]:
    """Per-epoch ranges and the polygon take many solves, so they are added only where those are quick."""
    ranges, names = result.ranges, result.record.unknown
    if program is None:
        return [panel("rewards", result)] if names else []
    measured = len(ranges) > 0 and bool(ranges["exact"].all() and np.isfinite(ranges[["low", "high"]]).all(axis=None))
    quick = measured and program.rival_rows.is_quick_to_measure and without_policy_rows(program).is_linear
    per_epoch = functools.cache(lambda: program.ranges() if quick and len(program.unknowns) <= _MOST_RANGES else None)
    polygon = functools.cache(lambda: program.polygon(*names))
    panels: list[Panel] = [lambda ax: panel("rewards", result, per_epoch())(ax)] if names else []
    if quick and len(names) == 2:
        panels.append(lambda ax: panel("feasible_set", polygon(), result)(ax))
    return panels


def _inputs(record: Record) -> Facts:
    beliefs = describe_beliefs({belief.label: belief.belief for belief in record.beliefs}, record.time_unit)
    how = {"joint": ", jointly", "average": ", solved apart and averaged"}[record.combine]
    return Facts(
        [
            ("Rivals", record.rivals),
            ("Designated", " | ".join(dict.fromkeys(belief.description for belief in record.beliefs))),
            ("Populations", in_words([belief.label for belief in record.beliefs]) + how)
            if record.has_populations
            else ("Belief", beliefs + (how if len(record.beliefs) > 1 else "")),
            ("Constraints", "; ".join(["reward bounds", *record.constraints_in_force])),
            ("Solver", record.solver),
            *describe_arithmetic(record.arithmetic),
        ],
        key="inputs",
    )


def _verdict(record: Record) -> Facts:
    rows = [("Status", f"{record.status}. {record.message}" if record.message else record.status)]
    if record.objective_interval:
        rows = [("Status", f"{record.status}: the optimum is bounded, but the search has not closed the gap")]
    meaning = {name: f" ({words})" for name, words in record.meanings.items() if words}
    stages = [name if value is None else f"{name} {value:.10g}{meaning.get(name, '')}" for name, value in record.stages]
    match record.objective_interval:
        case float(low), float(high):
            stages[-1] = f"{record.stages[-1][0]}: {describe_range(low, high)}"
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
        if record.has_variable_tolerance and len(record.tolerance_used) > 1:
            used = ", ".join(f"{group}: {size:.4g}" for group, size in record.tolerance_used.items())
            rows.append(("Tolerances", used))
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
    singles = [(name, value, np.mean(given[str(name)])) for name, value in result.single_rewards.items()]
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
            shown=3 * _MOST_ROWS,
        ),
    ]


def _ranges(result: Result, record: Record) -> Table:
    ranges = result.ranges.reset_index()
    bounds = np.array([record.bounds.get(name, (None, None)) for name in ranges["term"]], dtype=float).reshape(-1, 2)
    uninformed = np.isclose(
        ranges[["low", "high"]], np.where(np.isnan(bounds), [-np.inf, np.inf], bounds), 1e-9, 1e-12
    ).all(axis=1)
    numbers = ranges[["value", "low", "high"]]
    sizes = np.nan_to_num(np.abs(bounds)).max(axis=1, keepdims=True, initial=0)
    ranges[["value", "low", "high"]] = numbers.mask(numbers.abs() < round_off.SAME * np.minimum(sizes, 10), 0.0)
    ranges["range is"] = np.where(~ranges["exact"], "outer bound", np.where(uninformed, "just the bounds", "exact"))
    names = {"ages": f"{record.time_unit}s", "value": "imputed mean", "low": "least", "high": "greatest"}
    ranges = ranges.drop(columns="ages") if record.is_endless else ranges
    return Table(
        "ranges",
        "What the policy identifies: each mean's range over all the rewards that explain it",
        ranges.drop(columns="exact").rename(columns=names),
        blank=_UNUSED,
        shown=_MOST_ROWS if len(ranges) > 3 * _MOST_ROWS else None,
    )


def _users_variables(result: Result) -> pd.Series[float]:
    """`result.variables` without the objective's helpers."""
    variables = result.variables
    ours = ("goal[", "state_value[", "gain[", *["parameter["] * bool(len(result.parameters)))
    return variables[[not name.startswith(ours) for name in variables.index]]
