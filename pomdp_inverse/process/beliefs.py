"""Beliefs: probability distributions over the states."""

from collections.abc import Mapping, Sequence

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats, distributions, frozen, position

BeliefLike = str | Mapping[str, float] | Sequence[float] | Floats


def parse_belief(belief: BeliefLike, states: Sequence[str]) -> Floats:
    """Read "NBC=0.9,P=0.1", "0.8,0.2,0", one state's name, a mapping or a vector."""
    if isinstance(belief, str):
        if belief.strip() in states:
            belief = {belief.strip(): 1.0}
        elif "=" in belief:
            belief = parse_assignments(belief, "STATE=PROBABILITY")
        else:
            belief = [_number(part, belief, "STATE=PROBABILITY") for part in belief.split(",")]
    if isinstance(belief, Mapping):
        vector = np.zeros(len(states))
        vector[[position(state, states, "state") for state in belief]] = frozen(list(belief.values()), "A belief")
    else:
        vector = frozen(belief, "A belief")
    if vector.shape != (len(states),):
        raise InputError(
            f"The belief has {vector.size} entries. Give one for each of the {len(states)} states, or name them."
        )
    return distributions(vector, lambda _: "The belief", states)


def belief_label(belief: Floats, states: Sequence[str]) -> str:
    return ",".join(f"{state}={p:.6g}" for state, p in zip(states, belief, strict=True) if p)


def parse_assignments(text: str, form: str) -> dict[str, float]:
    """Read "a=1,b=2". `form` shows the user what one item should look like."""
    values: dict[str, float] = {}
    for item in text.split(","):
        name, _, number = (part.strip() for part in item.rpartition("="))
        if not name:
            raise InputError(f"Cannot read {text!r}. Write {form}, with commas between items.")
        if name in values:
            raise InputError(f"{name!r} is given twice in {text!r}. Keep one.")
        values[name] = _number(number, text, form)
    return values


def _number(part: str, text: str, form: str) -> float:
    try:
        return float(part)
    except ValueError:
        raise InputError(f"{part.strip()!r} in {text!r} is not a number. Write {form}.") from None
