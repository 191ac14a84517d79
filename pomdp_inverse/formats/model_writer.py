"""Writing a model that does not change with time as a model file."""

from typing import Any

import numpy as np
import tomli_w

from pomdp_inverse.formats.model_schema import FORMAT
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP


def model_file_text(pomdp: POMDP) -> str:
    """For move-then-observe models whose terms depend on the action and state alone, as learned ones do."""
    dynamics, states = pomdp.dynamics, pomdp.states
    assert dynamics.stationary and dynamics.order == "move-then-observe"

    def rules(array: Floats, outcome: str, names: tuple[str, ...]) -> list[dict[str, Any]]:
        return [
            {"action": pomdp.actions[a], "state": states[s], outcome: names[n], "value": float(array[a, s, n])}
            for a, s, n in np.argwhere(array)
        ]

    terms = {
        term.name: {
            "on": [{"action": pomdp.actions[a], "state": states[s]} for a, s, _ in np.argwhere(term.pattern)],
            "value": float(term.value[0]),
            "bounds": list(term.bounds),
        }
        for term in pomdp.terms
    }
    document = {
        "format": FORMAT,
        **{key: getattr(pomdp, key) for key in ("name", "description", "sense", "discount", "idle_action")},
        **{key: list(getattr(pomdp, key)) for key in ("states", "actions", "observations")},
        "order": dynamics.order,
        "start": dict(zip(states, pomdp.belief().tolist(), strict=True)),
        "time": {"horizon": pomdp.horizon},
        "probabilities": {
            "transition": rules(pomdp.moves(0), "next", states),
            "observation": rules(dynamics.observation[0], "observation", pomdp.observations),
        },
        "terms": terms,
        "report": {"caveat": pomdp.presentation.caveat},
        "schedules": dict(pomdp.named_schedules),
    }
    return tomli_w.dumps(document)
