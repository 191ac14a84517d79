"""A cancer's natural history as a model, and its targets by arithmetic that shares no code with the package."""

import numpy as np
from scipy.linalg import expm

import pomdp_inverse as pi

BOUNDS = {"onset": (0.002, 0.02), "slope": (0, 0.08), "sojourn": (0.1, 0.8), "fatality": (0.03, 0.4), "finds": (0.4, 1)}
PLANTED = {"onset": 0.006, "slope": 0.04, "sojourn": 0.3, "fatality": 0.15, "finds": 0.8}
BANDS = [(50, 54), (55, 59), (60, 64)]


def document(**parameters):
    return {
        "sense": "maximize",
        "order": "observe-then-move",
        "discount_rate": 0.03,
        "time": {"first_age": 50, "last_age": 64},
        "states": ["well", "hidden", "clinical", "dead"],
        "sets": {"alive": ["well", "hidden", "clinical"]},
        "start": {"well": 1},
        "actions": ["wait", "test"],
        "idle_action": "wait",
        "observations": ["clear", "found"],
        "inverse": {"unknown": ["years"]},
        "schedules": {"never": "never", "screened": "52-62/5"},
        "parameters": {name: {"value": PLANTED[name], "bounds": ends} for name, ends in BOUNDS.items()} | parameters,
        "probabilities": {
            "observation": [
                {"observation": "clear", "value": "rest"},
                {"action": "test", "state": "hidden", "observation": "found", "value": "finds"},
            ],
            "transition": [{"observation": "found", "state": "hidden", "next": "well", "value": 1}],
            "rates": [
                {"state": "well", "next": "hidden", "value": "onset * exp(slope * (age - 50))"},
                {"state": "hidden", "next": "clinical", "value": "sojourn"},
                {"state": "clinical", "next": "dead", "value": "fatality"},
            ],
        },
        "terms": {
            "years": {"on": {"state": "alive"}, "value": 30_000, "bounds": [0, 1e6]},
            "cases": {"on": {"enters": "clinical"}, "value": -9_000},
            "deaths": {"on": {"enters": "dead"}, "value": 0},
            "found": {"on": {"observation": "found"}, "value": 0},
            "tests": {"on": {"action": "test"}, "value": -80},
        },
    }


def targets(values, errors):
    kinds = [
        {"count": "cases", "per": "years", "scale": 1e5},
        {"count": "deaths"},
        {"states": "hidden", "among": "alive"},
        {"count": "found", "per": "tests", "scale": 1e3, "policy": "screened"},
    ]
    keys = [kind | {"ages": ages} for ages in BANDS for kind in kinds]
    return [pi.Target(value=value, se=se, **own) for value, se, own in zip(values, errors, keys, strict=True)]


def predicted(onset, slope, sojourn, fatality, finds):
    """[..., target], where each argument may be an array."""
    shape = np.broadcast(onset, slope, sojourn, fatality, finds).shape
    rates, rows = np.zeros((*shape, 4, 4)), []
    mass = screened = np.broadcast_to(np.eye(4)[0], (*shape, 4))
    for age in range(50, 65):
        for state, rate in enumerate([onset * np.exp(slope * (age - 50)), sojourn, fatality]):
            rates[..., state, state], rates[..., state, state + 1] = -np.asarray(rate), rate
        found, moves = finds * screened[..., 1] * (age % 5 == 2), expm(rates)
        later = np.einsum("...s,...sn->...n", mass, moves)
        screened = np.einsum("...s,...sn->...n", screened + found[..., None] * np.array([1, -1, 0, 0]), moves)
        rows.append(
            [(later - mass)[..., 2:].sum(-1), mass[..., :3].sum(-1), (later - mass)[..., 3], mass[..., 1], found]
        )
        mass = later
    sums = np.array(rows).reshape(3, 5, 5, *shape).sum(axis=1)
    columns = [
        [1e5 * cases / years, deaths, hidden / years, 1e3 * found] for cases, years, deaths, hidden, found in sums
    ]
    return np.moveaxis(np.array(columns).reshape(12, *shape), 0, -1)


def covers(seed, draws=400):
    """Plant five parameters, observe twelve targets with noise, and tell which of the 95% intervals hold their own."""
    rng = np.random.default_rng(seed)
    planted = {name: rng.uniform(*ends) for name, ends in BOUNDS.items()}
    errors = 0.05 * predicted(**PLANTED)
    observed = np.abs(predicted(**planted) + errors * rng.normal(size=12))
    table = pi.calibrate(
        pi.load(document()), list(BOUNDS), targets(observed, errors), draws=draws, seed=seed
    ).parameters
    return [table.loc[name, "2.5%"] <= value <= table.loc[name, "97.5%"] for name, value in planted.items()]
