"""Writing a model that does not change with time as a model file."""

from typing import Any

import numpy as np
import tomli_w

from pomdp_inverse.formats.model_schema import FORMAT, NOT_ESTIMABLE
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike


def model_file_text(pomdp: POMDP, unknown_moves: Bools, unknown_signals: Bools) -> str:
    """For move-then-observe models whose terms depend on the action and state alone, as learned ones do.

    The marks say, for the first states, whose moves and whose observations to write as "not estimable".
    """
    dynamics, states = pomdp.dynamics, pomdp.states
    assert dynamics.stationary and dynamics.order == "move-then-observe"

    def rules(array: Floats, outcome: str, names: tuple[str, ...], unknown: Bools) -> list[dict[str, Any]]:
        return [
            {
                "action": pomdp.actions[a],
                "state": states[s],
                outcome: names[n],
                "value": NOT_ESTIMABLE if unknown[s : s + 1].any() else float(array[a, s, n]),
            }
            for a, s, n in np.argwhere(array)
        ]

    def belief(given: BeliefsLike) -> dict[str, float]:
        return dict(zip(states, pomdp.belief(given).tolist(), strict=True))

    terms = {
        term.name: {
            "on": [{"action": pomdp.actions[a], "state": states[s]} for a, s, _ in np.argwhere(term.pattern)],
            **({"value": float(term.value[0]), "bounds": list(term.bounds)} if term.valued else {}),
        }
        for term in pomdp.terms
    }
    document = {
        "format": FORMAT,
        **{key: getattr(pomdp, key) for key in ("name", "description", "sense", "discount", "idle_action")},
        **{key: list(getattr(pomdp, key)) for key in ("states", "actions", "observations")},
        "order": dynamics.order,
        "start": belief("start"),
        "time": {"horizon": "infinite" if pomdp.timeline.is_endless else pomdp.horizon},
        "probabilities": {
            "transition": rules(pomdp.moves(0), "next", states, unknown_moves),
            "observation": rules(dynamics.observation[0], "observation", pomdp.observations, unknown_signals),
        },
        "terms": terms,
        "report": {"caveat": pomdp.presentation.caveat},
        "beliefs": {name: [belief(name)] for name in pomdp.named_beliefs},
        "schedules": dict(pomdp.named_schedules),
    }
    return tomli_w.dumps(document)
