"""Policies that are vectors with actions: SARSOP's FILE.policy, and pomdp-solve's FILE.alpha.

Each vector holds a value for every state. At a belief, the policy takes the action of the vector whose mean is the
greatest. So a cost must count as a negative reward.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, check_array, located
from pomdp_inverse.files.text import read_bytes, read_text
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.belief_rules import Chooser, OnTheBelief, TooManyBeliefs
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.pomdp import POMDP

_STEPS_CHECKED = 100
_SCORES_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class _BestVector(OnTheBelief):
    actions: Ints
    vectors: Floats  # [vector, state]
    resolution = None

    def _check(self, pomdp: POMDP) -> Chooser:
        step = max(1, _SCORES_AT_ONCE // len(self.vectors))

        def choose(epoch: int, beliefs: Floats) -> Ints:
            parts = [(beliefs[at : at + step] @ self.vectors.T).argmax(axis=1) for at in range(0, len(beliefs), step)]
            return np.asarray(self.actions[np.concatenate(parts)])

        return choose

    def _words(self, pomdp: POMDP) -> str:
        return f"the action of the best of {len(self.vectors):,} vectors"


def read_vectors(path: Path, pomdp: POMDP, belief: Floats) -> Policy:
    """The policy as a controller over the beliefs that it reaches from `belief`."""
    rows = _from_xml(path, len(pomdp.states)) if path.suffix.lower() == ".policy" else _from_text(path)
    with located(path):
        if not rows:
            raise InputError("The file has no vectors.")
        for number, (action, *values) in enumerate(rows, 1):
            if len(values) != len(pomdp.states) or action not in range(len(pomdp.actions)):
                raise InputError(
                    f"Vector {number} has the action {action:g} and {len(values):,} values. This model needs an action "
                    f"from 0 to {len(pomdp.actions) - 1} and {len(pomdp.states):,} values, so it is not the one solved."
                )
        table = np.array(rows)
        policy = _BestVector(table[:, 0].astype(np.intp), table[:, 1:])
        if pomdp.sense == "minimize" and not pomdp.unvalued and _adds_up_the_costs(policy, pomdp, belief):
            raise InputError(
                "These vectors maximise this model's costs. SARSOP takes no notice of `values: cost`, so give it the "
                "costs as negative rewards."
            )
        try:
            return pomdp.policy(policy, belief)
        except TooManyBeliefs:
            raise LimitError(
                "The policy reaches too many beliefs to be written as a controller. Use a short horizon, or a policy "
                "from `optimize`, which is a controller already."
            ) from None


def _adds_up_the_costs(policy: _BestVector, pomdp: POMDP, belief: Floats) -> bool:
    """Whether, along one history, each value is nearer to the next plus the known cost than to the next less it."""
    costs, misfits, rng = pomdp.stage_costs(pomdp.rewards)[0], np.zeros(2), np.random.default_rng(0)
    for _ in range(_STEPS_CHECKED):
        values = policy.vectors @ belief
        action = policy.actions[[values.argmax()]]
        joint = pomdp.dynamics.joint(0, belief[None], action)[0]
        earned = values.max() - pomdp.discount * (joint @ policy.vectors.T).max(axis=1).sum()
        misfits += np.abs(earned - np.array([1, -1]) * (costs[action[0]] @ belief))
        belief = joint[rng.choice(len(joint), p=joint.sum(axis=1) / joint.sum())]
        belief = belief / belief.sum()
    return bool(misfits[0] < misfits[1] / 4)


def _numbers(words: Sequence[str]) -> list[float]:
    try:
        numbers: list[float] = np.asarray_chkfinite(words, dtype=float).tolist()
    except ValueError:
        raise InputError("Each action and each value must be a finite number.") from None
    return numbers


def _from_text(path: Path) -> list[list[float]]:
    """A line with an action, and then a line with its vector."""
    lines = [line.split() for line in read_text(path).splitlines() if line.strip()]
    with located(path):
        if len(lines) % 2 or any(len(line) != 1 for line in lines[::2]):
            raise InputError("Each vector needs one line with its action, and then one with its values.")
        return [_numbers(action + values) for action, values in zip(lines[::2], lines[1::2], strict=True)]


def _from_xml(path: Path, n_states: int) -> list[list[float]]:
    content = read_bytes(path)
    with located(path):
        try:
            block = ElementTree.fromstring(content).find("AlphaVector")
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(f"This is not the XML that SARSOP writes: {error}.") from None
        if block is None:
            raise InputError("There is no AlphaVector element, so this is not a policy from SARSOP.")
        if block.get("numObsValue", "1") != "1":
            raise InputError("This policy is for a POMDPX model with a part that is seen. Solve it as a .pomdp file.")
        if block.get("vectorLength") != str(n_states):
            raise InputError(
                f"Its vectors have {block.get('vectorLength')} values, and the model has {n_states:,} states."
            )
        check_array("The vectors", (len(block), n_states))
        return [_numbers([vector.get("action", ""), *_values_of(vector, n_states)]) for vector in block]


def _values_of(vector: ElementTree.Element, n_states: int) -> list[str]:
    if vector.tag != "SparseVector":
        return (vector.text or "").split()
    values = dict.fromkeys(map(str, range(n_states)), "0")
    for entry in vector:
        state, _, value = (entry.text or "").strip().partition(" ")
        values[state] = value
    return list(values.values())
