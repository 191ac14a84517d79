"""Guidelines as they are written: bands of ages with their routine tests, and a follow-up after some results."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Bools, Ints, position
from pomdp_inverse.process.policies import Layers, PolicyGraph, epochs_to_lay_out, read_band, unroll, whole_epochs

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

AGAIN, STOP = "again", "stop"
ROUTINE = 0  # the number of the step that follows no result's list
NEVER = 2**60  # an epoch
HOW_A_RULE_RUNS = (
    "Each wait counts from the last test. A result that is listed starts its steps afresh. Any other result goes on to "
    "the next step, and after the last one back to the routine."
)
_THE_BANDS_ACTION = -1

Step = float | str
Reader = Callable[[str, Callable[[str], Sequence[int]]], Ints]  # applies a parser to a piece of a rule's text


@dataclass(frozen=True)
class Rule:
    """A guideline: routine tests by age, and a follow-up after some results.

    `Rule("50-74/2", {"Ab": 0.5})` screens every two years, but six months after an abnormal result. Each wait counts
    from the last test. In a window that starts later than the rule, the earlier tests are taken to have been routine.

    Args:
        rule: The routine: one or more bands of ages, in order, such as "21-29/3:cyto+30-65/5:hpv".
        after: By observation, one step of follow-up or a list of them. A step is the years to wait, with its action if
            that is not the band's, as in "3:colonoscopy". A result with an entry starts its list afresh. Any other
            result goes on to the next step, and after the last one back to the routine. A list may end with "again",
            which repeats the step before it, or with "stop", which ends all testing.
        follow_up_until: The last age of any follow-up. A step that would fall later ends the testing. By default it is
            the last band's last age.
    """

    rule: str
    after: Mapping[str, Step | Sequence[Step]] = field(default_factory=dict)
    follow_up_until: float | str | None = None

    def unrolled(self, pomdp: POMDP) -> PolicyGraph:
        """The equivalent policy graph over the horizon of `pomdp`. `POMDP.policy` calls this for you.

        It raises `InputError` if the model has no idle action, a band or a step cannot be read or falls between epochs,
        a name is unknown, or the bands overlap.
        """
        plan = self._check(pomdp)
        bands, steps, until = (part[0].tolist() for part in plan.of_members((1,), np.zeros(1, np.intp)))
        tables = tuple(map(tuple, bands)), tuple(map(tuple, steps)), tuple(plan.first_steps), tuple(plan.following)
        horizon = epochs_to_lay_out(pomdp, max(until, *(band[1] for band in bands)))
        choices, successors = _layers(*tables, until, pomdp.idle, horizon)
        routine, follow_ups, _ = self._outline(pomdp)
        words = [", and ".join(f"{test} at {ages}" for ages, test in routine)]
        words += [f"after {results}, {', then '.join(listed)}" for results, listed, _ in follow_ups]
        if self.follow_up_until is not None:
            words.append(f"follow-up until {pomdp.timeline.unit} {float(self.follow_up_until):g}")
        description = "; ".join(words)
        graph = PolicyGraph(choices, successors, pomdp.actions, pomdp.observations, description=description, rule=self)
        return graph._looped() if pomdp.timeline.is_endless else graph

    def to_frame(self, pomdp: POMDP) -> pd.DataFrame:
        """The guideline as a short table, in the words of `pomdp`. It raises `InputError` as `unrolled` does."""
        self._check(pomdp)
        rows, follow_ups, limit = self._outline(pomdp)
        rows += [(f"after {results}", ", then ".join(listed)) for results, listed, _ in follow_ups]
        return pd.DataFrame([*rows, *[("at the end", limit)] * bool(limit)], columns=["when", "what to do"])

    def _check(self, pomdp: POMDP) -> Plan:
        plan = read_plan(self, pomdp, lambda text, parse: np.array(parse(text)))
        for fault, is_present in plan.faults.items():
            if is_present:
                raise InputError(f"The rule {self.rule!r} {fault}")
        return plan

    def _outline(self, pomdp: POMDP) -> tuple[list[tuple[str, str]], list[tuple[str, list[str], bool]], str]:
        """The rule in words.

        Returns:
            Each band's ages and test. Each follow-up's results, its steps, and whether it leads back to the routine.
            And the limit of the follow-up.
        """
        unit, routine, tests = pomdp.timeline.unit, [], set()
        for text in self.rule.split("+"):
            *_, every, action = read_band(text, pomdp)
            ages, has_interval, _ = "".join(text.partition(":")[0].split()).partition("/")
            tests.add(test := name_of_action(action, pomdp))
            interval = f"{test} every {in_time(every, pomdp).removeprefix('1 ')}"
            routine.append((f"{unit}s {ages}", interval) if has_interval else (f"{unit} {ages}", test))
        usual, results = tests.pop() if len(tests) == 1 else "the routine test", dict[tuple[Any, bool], list[str]]()
        for result, given in self.after.items():
            texts = _listed(given)
            results.setdefault((_in_words(texts, usual, pomdp), texts[-1] not in (AGAIN, STOP)), []).append(result)
        last = re.split("[ \u2013-]", routine[-1][0])[-1] if self.follow_up_until is None else self.follow_up_until
        limit = f"a follow-up that would fall after {unit} {float(last):g} ends the testing" if self.after else ""
        return routine, [(" or ".join(names), list(steps), back) for (steps, back), names in results.items()], limit


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule in epochs and indices. In a family, each array has a leading axis for each choice."""

    bands: list[Ints]  # each [..., (first epoch, last epoch, interval, action)]
    steps: list[Ints]  # each [..., (wait, action)]; the first stands for the routine
    until: Ints  # [..., 1]: the last epoch of follow-up
    first_steps: list[int]  # by observation: the step that it starts, or ROUTINE if it has no list
    following: list[int]  # by step: the one that comes next
    faults: dict[str, Bools]  # what can make a rule senseless, and where it does

    def of_members(self, shape: tuple[int, ...], numbers: Ints) -> tuple[Ints, Ints, Ints]:
        """The bands, steps and limits of some combinations of choices, each with the combination as its first axis."""
        places = np.unravel_index(numbers, shape)

        def picked(parts: list[Ints]) -> Ints:
            return np.stack([np.broadcast_to(part, (*shape, part.shape[-1]))[places] for part in parts], axis=1)

        return picked(self.bands), picked(self.steps), picked([self.until]).ravel()


def next_test(bands: Any, steps: Any, until: int, epoch: int, step: int) -> tuple[int, int]:
    """When the next test is due and what it is, after a test at `epoch` that leads to this `step`.

    Numba compiles this for families, so it keeps to plain loops.
    """
    due, action = epoch, _THE_BANDS_ACTION
    if step != ROUTINE:
        due, action = epoch + steps[step][0], steps[step][1]
        due = due if due <= until else NEVER
    while due <= epoch or due < 0:  # tests before the window are passed over
        begun = 0
        while begun < len(bands) and bands[begun][0] <= due:
            begun += 1
        if begun and due + bands[begun - 1][2] <= bands[begun - 1][1]:
            due += bands[begun - 1][2]
        else:
            due = bands[begun][0] if begun < len(bands) else NEVER
    if action == _THE_BANDS_ACTION:
        for band in range(len(bands)):
            action = bands[band][3] if bands[band][0] <= due else action
    return due, action


@functools.lru_cache(maxsize=256)  # each draw of a model lays out the same rules again
def _layers(
    bands: Any, steps: Any, first_steps: Sequence[int], following: Sequence[int], until: int, idle: int, horizon: int
) -> Layers:
    def after(epoch: int, step: int) -> Hashable:
        due, action = next_test(bands, steps, until, epoch, step)
        return (due, action, following[step]) if due < horizon else None

    def act(epoch: int, memory: Any) -> tuple[int, Sequence[Hashable]]:
        """The memory is the next test's epoch, its action and the step that comes after it; or None."""
        if memory is None or memory[0] != epoch:
            return idle, [memory] * len(first_steps)
        return memory[1], [after(epoch, first or memory[2]) for first in first_steps]

    layers = unroll(after(-NEVER, ROUTINE), act, horizon)
    for array in itertools.chain(*layers):
        array.flags.writeable = False
    return layers


def read_plan(rule: Rule, pomdp: POMDP, read: Reader) -> Plan:
    """A rule's plan, where `read` turns each piece of its text into numbers."""
    if not isinstance(rule.rule, str) or not isinstance(rule.after, Mapping):
        raise InputError('Give a rule as text, such as "50-74/2", and `after` by observation, as in {"Ab": 0.5}.')
    bands = [read(text, partial(read_band, pomdp=pomdp)) for text in rule.rule.split("+")]
    steps, following, first_steps = [np.zeros(2, np.intp)], [ROUTINE], [ROUTINE] * len(pomdp.observations)
    for result, given in rule.after.items():
        first_steps[position(result, pomdp.observations, "observation")], texts = len(steps), _listed(given)
        with located(f"after {result}"):
            if not texts or AGAIN in (texts[0], *texts[:-1]):
                raise InputError(f'Give at least one step. "{AGAIN}" may come only last, after the step to repeat.')
            for number, text in enumerate(texts, 1):
                if text == AGAIN:
                    following[-1] = len(steps) - 1
                else:
                    steps.append(read(text, partial(_read_step, pomdp=pomdp, is_last=number == len(texts))))
                    following.append(len(steps) if number < len(texts) else ROUTINE)
    _require_follow_up_to_matter(rule, pomdp, [*bands, *steps[1:]])
    until = bands[-1][..., 1:2]
    if rule.follow_up_until is not None:
        with located("follow_up_until"):
            if not rule.after:
                raise InputError("The rule has no follow-up. Add `after`, or remove this.")
            until = read(str(rule.follow_up_until), lambda age: [pomdp.timeline._last_epoch_in(_number(age))])
    faults = _faults(bands, pomdp)
    if rule.follow_up_until is not None:
        faults["ends its follow-up before its first test. Raise `follow_up_until`."] = until[..., 0] < bands[0][..., 0]
    return Plan(bands, steps, until, first_steps, following, faults)


def _require_follow_up_to_matter(rule: Rule, pomdp: POMDP, parts: list[Ints]) -> None:
    if rule.after and rule.follow_up_until is None and not set(rule.rule) & set("/+"):
        raise InputError(
            "Follow-up ends by default at the rule's one test, so there would be none. Set `follow_up_until`."
        )
    is_seen = pomdp.dynamics.observation.max(axis=(0, 2)) > 0  # [action, observation]
    by_a_test = np.delete(is_seen, [] if any((part[..., -1] == pomdp.idle).any() for part in parts) else pomdp.idle, 0)
    for result in rule.after:
        if is_seen[pomdp.idle, (seen := pomdp.observations.index(result))] and not by_a_test[:, seen].any():
            raise InputError(
                f"after {result}: that is seen only between tests, and a rule heeds only the results of its tests. "
                "Write a controller."
            )


def _faults(bands: list[Ints], pomdp: POMDP) -> dict[str, Bools]:
    timeline, columns = pomdp.timeline, [np.moveaxis(band, -1, 0) for band in bands]
    backwards, overlap, outside = np.array(False), np.array(False), np.array(True)
    for first, last, _, _ in columns:
        backwards = backwards | (last < first)
        outside = outside & timeline._misses(first, last)
    for (first, last, every, _), (next_first, *_) in itertools.pairwise(columns):
        overlap = overlap | (next_first <= first) | (next_first < last - (last - first) % every)
    return {
        "runs backwards. Put the smaller age first.": backwards,
        "has bands that overlap. Put them in order of age, and end each one's tests before the next starts.": overlap,
        timeline._outside: outside,
    }


def _listed(given: Step | Sequence[Step]) -> list[str]:
    return [str(step).strip() for step in (given if isinstance(given, list | tuple) else [given])]


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{text!r} is not a number.")
    return number


def _read_step(text: str, pomdp: POMDP, is_last: bool = True) -> tuple[int, int]:
    """The epochs to wait, and the action."""
    if text == AGAIN:
        raise InputError(f'A blank cannot stand for "{AGAIN}". Write that in the list, or make it a second family.')
    if text == STOP:
        if not is_last:
            raise InputError(f'Nothing can follow "{STOP}". Put it last.')
        return NEVER, _THE_BANDS_ACTION
    years, _, action = text.partition(":")
    try:
        epochs = _number(years) * pomdp.timeline.epochs_per_year
    except InputError:
        raise InputError(
            f'Cannot read {text!r}. Write the years; YEARS:ACTION, such as 3:{pomdp.actions[-1]}; "{AGAIN}"; or '
            f'"{STOP}".'
        ) from None
    if (wait := whole_epochs(epochs, f"The wait of {years}", pomdp.timeline)) < 1:
        raise InputError(f"The wait of {years} is too short. Give a positive time.")
    return wait, position(action.strip(), pomdp.actions, "action") if action else _THE_BANDS_ACTION


def _in_words(texts: list[str], usual_test: str, pomdp: POMDP) -> tuple[str, ...]:
    """A list of steps, such as "scan in 1 year (twice)" and "every 3 years"."""
    steps, words = [_read_step(text, pomdp) for text in texts if text != AGAIN], []
    repeated = [steps.pop()] if texts[-1] == AGAIN else []
    for (wait, action), same in itertools.groupby(steps):
        test, count = usual_test if action == _THE_BANDS_ACTION else name_of_action(action, pomdp), len(list(same))
        times = {1: "", 2: " (twice)"}.get(count, f" ({count} times)")
        words.append("no more tests" if wait == NEVER else f"{test} in {in_time(wait, pomdp)}{times}")
    for wait, action in repeated:
        test = usual_test if action == _THE_BANDS_ACTION else name_of_action(action, pomdp)
        words.append(f"{test} every {in_time(wait, pomdp).removeprefix('1 ')}")
    return tuple(words)


def name_of_action(action: int, pomdp: POMDP) -> str:
    return pomdp.verbs.get(pomdp.actions[action], pomdp.actions[action])


def in_time(epochs: int, pomdp: POMDP) -> str:
    timeline = pomdp.timeline
    return _counted(epochs, "epoch") if timeline.first_age is None else in_years(epochs / timeline.epochs_per_year)


def in_years(years: float) -> str:
    """Such as "1 year", "2.5 years" or "3 months"."""
    months = round(12 * years, 2)
    return _counted(months, "month") if years < 1 and months.is_integer() else _counted(years, "year")


def _counted(number: float, unit: str) -> str:
    return f"{number:.4g} {unit}{'s' * (number != 1)}"
