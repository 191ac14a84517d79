"""One inverse program for each schedule as the designated one, compiled once wherever that is possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import LimitError
from pomdp_inverse.forward.schedules import all_schedules, as_schedule, count_schedules
from pomdp_inverse.forward.search import ENUMERATE_UP_TO
from pomdp_inverse.inverse.every_schedule.compiled import compile_template, solve_compiled
from pomdp_inverse.inverse.every_schedule.identity import study_identity
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import Schedule
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.unknowns import Unknowns

_ERROR = "error"


@dataclass(frozen=True, eq=False)
class Answers:
    """The answers of `EverySchedule.solve`, with one entry per schedule. NaN stands for what a failed solve lacks.

    Attributes:
        status: As in a `Result`, or "error" where the solve raised one.
        message: Why it is not optimal.
        summary: The objective, the regret, the value and the number of ties, as [schedule, 4].
        values: The imputed rewards, as [schedule, unknown].
        expected: The expected counts, as [schedule, term].
    """

    status: list[str]
    message: list[str]
    summary: Floats
    values: Floats
    expected: Floats

    def _fill(self, row: int, result: Result, unknowns: Unknowns) -> None:
        record = result.record
        self.status[row], self.message[row] = record.status, "" if record.status == "infeasible" else record.message
        self.summary[row] = np.array([record.objective, record.regret, record.value, record.ties], dtype=float)
        self.expected[row] = list(record.expected.values())
        if record.regret is not None:
            given = {**record.rewards, **{name: [value] for name, value in record.terminal_rewards.items()}}
            self.values[row] = np.array([given[name][epoch] for name, epoch in unknowns.keys], dtype=float)


class EverySchedule:
    """A recipe's programs for every schedule of a model. Schedules are numbered in the order of their action indices.

    Args:
        pomdp: The process.
        recipe: How to build and solve each program.
        belief: A start belief, or several to combine, at which the recipe is tried.

    Attributes:
        unknowns: Which rewards are unknown.
        is_compiled: Whether one compiled program serves them all, which is far faster.

    Raises:
        InputError: If the recipe does not fit the model.
        LimitError: If there are too many schedules.
    """

    def __init__(self, pomdp: POMDP, recipe: Recipe, belief: BeliefsLike = None) -> None:
        if count_schedules(pomdp) > ENUMERATE_UP_TO:
            raise LimitError(
                f"A sweep designates every schedule, and over {pomdp.timeline.label} there are {len(pomdp.actions)}^"
                f"{pomdp.horizon}. The limit is {ENUMERATE_UP_TO:,}: choose fewer ages or a shorter horizon."
            )
        pomdp = pomdp.with_arithmetic(recipe.arithmetic)
        self.pomdp, self.recipe = pomdp, replace(recipe.for_many(pomdp), diagnose=False)
        self._template, self._digest = compile_template(pomdp, belief, self.recipe)
        self.unknowns, self.is_compiled = Unknowns(pomdp, recipe.imputed(pomdp)[0]), self._template is not None

    def __len__(self) -> int:
        return count_schedules(self.pomdp)

    def schedules(self, numbers: Sequence[int]) -> list[Schedule]:
        """The schedules with these `numbers`."""
        return [as_schedule(self.pomdp, row) for row in all_schedules(self.pomdp)[list(numbers)]]

    def solve(self, numbers: Sequence[int], belief: BeliefsLike = None) -> Answers:
        """Designate each of some schedules. What the compiled program does not prove goes to `InverseProgram.solve`.

        Args:
            numbers: The schedules' numbers.
            belief: As many start beliefs as the recipe was tried at.

        Returns:
            Their answers.
        """
        size, widths = len(numbers), (4, len(self.unknowns), len(self.pomdp.terms))
        answers = Answers([_ERROR] * size, [""] * size, *(np.full((size, width), np.nan) for width in widths))
        if self._template is not None:
            solve_compiled(self._template, self.pomdp.belief(belief), np.array(numbers), answers)
        rows = [row for row, status in enumerate(answers.status) if status == _ERROR]
        for row, schedule in zip(rows, self.schedules([numbers[row] for row in rows]), strict=True):
            try:
                answers._fill(row, self.recipe.solve(self.pomdp, schedule, belief), self.unknowns)
            except Exception as error:  # one failed solve is a row, not the end of the study
                answers.message[row] = " ".join(f"{type(error).__name__}: {error}".split())
        return answers

    @staticmethod
    def identity(windows: Sequence[EverySchedule], belief: BeliefsLike) -> dict[str, str]:
        """Digests of a study of these `windows` from each `belief`, part by part, to tell it from any other study."""
        return study_identity(windows, belief)
