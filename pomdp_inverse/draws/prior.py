"""The prior of some parameters, as a function of independent standard normal scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats, distinct_names, position
from pomdp_inverse.process.parameters import special_functions
from pomdp_inverse.process.pomdp import POMDP


class Prior:
    """Each parameter's distribution, cut off at its bounds; or, where it has none, the uniform one between them.

    Args:
        pomdp: The model.
        names: The parameters.

    Attributes:
        names: The parameters.
        is_flat: For each, whether its prior is uniform.
        bounds: [parameter, (least, greatest)], which may be infinite.

    Raises:
        InputError: A parameter is unknown or derived, is in another's bounds, or has neither a distribution with some
            spread nor two bounds.
    """

    def __init__(self, pomdp: POMDP, names: Sequence[str]) -> None:
        self.names, function, parameters = distinct_names(names, "parameter"), pomdp.function, {}
        joined = {name for joint in function.joint for name in joint.names}
        for name in self.names:
            position(name, function.names, "parameter")
            value, stated = pomdp.value_of(name), function.parameters[name]
            if name in function.searched and name in joined:
                raise InputError(f"{name} is drawn together with others, so its prior takes no bounds.")
            if (
                stated.distribution is None
                and not np.isfinite(function.searched.get(name, stated.bounds or np.inf)).all()
            ):
                raise InputError(f"{name} has no prior. Give it a `distribution`, or two finite `bounds`.")
            if stated.distribution is None or name in function.searched:
                stated = stated._restated(bounds=pomdp.bounds_of(name))
            if stated.distribution is not None and not np.ptp(stated.quantiles(np.array([0.1, 0.9]), value)) > 0:
                raise InputError(f"The prior of {name} has no spread, so no target can move it. Give it some.")
            parameters[name] = stated
            _check_no_bound_follows(pomdp, name)
        self._function = replace(function, parameters={**function.parameters, **parameters})
        self._ranges = {name: own.bounds for name, own in parameters.items() if own.distribution is None and own.bounds}
        self.is_flat = np.array([own.distribution in (None, "uniform") for own in parameters.values()])
        self.bounds = np.array([own.bounds or (-np.inf, np.inf) for own in parameters.values()], dtype=float)
        self.bounds[self.is_flat] = self.values(np.full((2, len(names)), 8.0) * [[-1], [1]]).T[self.is_flat]

    def values(self, scores: Floats) -> Floats:
        """The parameters [point, parameter] at some `scores`, with those axes. Normal scores give the prior's draws."""
        shares = dict(zip(self.names, special_functions().ndtr(np.clip(scores, -8, 8)).T, strict=True))
        flat = {name: low + (high - low) * shares.pop(name) for name, (low, high) in self._ranges.items()}
        values = flat | self._function.quantiles(shares, {})
        return np.column_stack([values[name] for name in self.names])


def _check_no_bound_follows(pomdp: POMDP, name: str) -> None:
    function, value = pomdp.function, pomdp.value_of(name)
    moved = function.restate({**function.values, name: value + 1e-6 * (value or 1)}) if function.restate else {}
    for other in moved.keys() - {name}:
        if moved[other].bounds != function.parameters[other].bounds:
            raise InputError(
                f"The bounds of {other} depend on {name}, so the two have no independent priors. Give {other} fixed "
                f"bounds, or derive it from {name} and a difference or a ratio."
            )
