"""Plain words on what an answer does and does not mean."""

from collections.abc import Iterator

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import NEAR_LEAST_REGRET, MinRegret
from pomdp_inverse.inverse.records import Record

_MOST_NAMED = 3
TOLERANCE_SAYS_NOTHING = (
    "At this tolerance there are rewards under which every schedule ties, so any schedule would get the same "
    "answer. A margin makes the least tolerance mean something."
)


def notes_on(record: Record, program: Formulation) -> Iterator[str]:
    if record.arithmetic != EXACT:
        yield f"This uses the arithmetic {record.arithmetic}, which follows the dissertation and is not an expectation."
    if record.regret is None:
        return
    rivals = [row for row in record.constraints if row.kind == "rival"]
    if record.ties == record.ties_among:
        who = "Every rival ties" if record.ties_among_all else "Every one-epoch change ties"
        yield (
            f"{who} with the designated policy: under these rewards the choice makes no difference, so they "
            "do not explain it. Ask for a margin, or use max-min-gap."
        )
    elif rivals and record.objective_name != "center" and not any(row.binding for row in rivals):
        yield (
            "No rival binds: this point is set by the bounds, the other constraints and the objective alone, "
            "not by the policy. Read the ranges instead."
        )
    if record.undetermined:
        names = [program.unknowns.describe(key) for key in record.undetermined]
        listed = ", ".join(names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield f"Not determined by the policy, since no rival's gap depends on it: {listed}{more}."
    least_regret = next((value for name, value in record.stages if name == MinRegret.name), None)
    if least_regret is not None and least_regret > record.precision and record.ranges:
        yield f"The ranges cover the rewards whose regret is within {NEAR_LEAST_REGRET:.0%} of the least."
    elif least_regret is not None and least_regret <= record.precision:
        yield (
            "The least regret is 0: the policy is exactly optimal, here and wherever else the ranges allow. "
            "For one answer, use fewer unknowns or chain a second objective."
        )
    if not all(found.exact for found in record.ranges):
        yield (
            "Some ranges are outer bounds: the true ones lie within them. Where no time limit or round-off is the "
            "cause, --ranges exact tightens them."
        )
