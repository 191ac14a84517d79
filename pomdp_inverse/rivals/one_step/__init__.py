"""One-step deviations as rivals: do otherwise once, and then follow the designated policy again.

A deviation belongs to a *place*, where it is made. For a table that is a state, and the rows are Bellman's. For a
controller it is a node with a belief that it reaches, and the rows are those of Choi and Kim (2011).
"""

from dataclasses import dataclass

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.counts import require_exact
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.table import Table
from pomdp_inverse.rivals.listed import Rivals
from pomdp_inverse.rivals.one_step.controllers import ControllerDeviations
from pomdp_inverse.rivals.one_step.tables import TableDeviations
from pomdp_inverse.rivals.oracle import Decision, SeparationOracle

NO_WHOLE_POLICIES = 'One-step deviations are no policies to choose from. Take "adaptive", which is every policy.'


@dataclass(frozen=True)
class OneStep(Rivals):
    """Every way to deviate for one step. Their rows are `model.optimality[state, action]`.

    A table is optimal in every state exactly when none of these gains. For a controller in a POMDP that is necessary
    and not sufficient, so the result also gives its regret against all closed-loop policies.

    Args:
        value_variables: For a table, True makes each state's value a variable, `model.state_value[state]`, held by the
            policy's evaluation equations. False solves those equations first, so that each row has the unknown
            rewards alone. By default the values are variables where there are more than 30 unknowns.
    """

    value_variables: bool | None = None
    name = "one-step"
    help = "Doing otherwise for one step, in any state or at any belief that is reached. The default for a table."
    description = "all one-step deviations"
    depends_on_policy = True

    def oracle(self, decision: Decision) -> SeparationOracle:
        require_exact(decision.pomdp, "One-step deviations need")
        if isinstance(decision.designated, Table):
            return TableDeviations(decision, decision.designated, self.value_variables)
        if not decision.pomdp.timeline.is_endless:
            raise InputError(
                "One-step deviations are for a table in an MDP, or for a controller over an infinite horizon. Take "
                '`rivals="adaptive"` instead.'
            )
        if self.value_variables:
            raise InputError("Only a table's values can be variables. Leave out `value_variables`.")
        return ControllerDeviations(decision, decision.designated)

    def _some_member(self, decision: Decision) -> Policy:
        raise InputError(NO_WHOLE_POLICIES)
