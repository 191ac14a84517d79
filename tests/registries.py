"""Registries with a planted truth and the faults of real ones. The simulators use nothing of the toolkit."""

import functools
import tomllib

import numpy as np
import pandas as pd

import pomdp_inverse as pi

PRICE, NOISE, YEARS = 0.5, 0.1, 8
STARTS_HIGH, PROGRESSION, FINDS = 0.0583, 0.0691, 0.7184
PSA = np.array([[0.3552, 0.4311, 0.2137], [0.1, 0.3, 0.6]])  # [low or high risk, band]
BANDS, GRID = np.array(["psa_to_4", "psa_to_10", "psa_over_10"]), np.linspace(0, 1, 1001)


def spec(visits=(), observation=(), action=()):
    return {
        "visits": {"person": "man", "time": "year", **dict(visits)},
        "observation": {"column": "psa", **dict(observation)},
        "action": {"column": "plan", **dict(action)},
    }


@functools.cache
def model(progression_se=None, tunnel=None):
    file = tomllib.loads((pi.bundled_models()["prostate_surveillance"] / "model.toml").read_text())
    file["parameters"]["high_psa_to_4"]["value"], file["parameters"]["high_psa_to_10"]["value"] = PSA[1, :2].tolist()
    if progression_se:
        file["parameters"]["progression"] |= {"distribution": "normal", "se": progression_se}
    return pi.load(file | ({"tunnels": {tunnel: 2}} if tunnel else {})).window(horizon=YEARS)


def next_risk(risk, biopsy, band, progression):
    """The chance of that band with nothing found, and the risk a year later."""
    high = risk * (1 - FINDS * biopsy) * PSA[1, band]
    chance = high + (1 - risk) * PSA[0, band]
    return chance, progression + (1 - progression) * high / chance


def log_odds(price, progression):
    """[year, grid]: of a biopsy, by a clinician who looks ahead, and has no more choices once cancer is found."""
    later, by_year = np.zeros(len(GRID)), []
    for _ in range(YEARS):
        values = [-GRID, -GRID * (1 - FINDS) - price]
        for biopsy, band in np.ndindex(2, 3):
            chance, risk = next_risk(GRID, biopsy, band, progression)
            values[biopsy] = values[biopsy] + chance * np.interp(risk, GRID, later)
        later = NOISE * np.logaddexp(*np.divide(values, NOISE))
        by_year.insert(0, (values[1] - values[0]) / NOISE)
    return np.array(by_year)


def surveillance(rng, men=800, prices=(PRICE,), shares=None, progression=PROGRESSION, entry=0, idle=False):
    """Each man has one of the `prices`. Every other one enters in the year `entry`: after `idle` years, or anew."""
    clinics, tables = rng.choice(len(prices), men, p=shares), []
    odds, entries = np.array([log_odds(price, progression) for price in prices]), entry * (np.arange(men) % 2)
    risks, is_high = np.full(men, STARTS_HIGH), rng.random(men) < STARTS_HIGH
    bands, is_followed = np.full(men, "", object), np.ones(men, dtype=bool)
    for year in range(YEARS):
        comes = is_followed & (entries <= year)
        places = np.minimum(risks * (len(GRID) - 1), len(GRID) - 1.001)
        lower, upper = (odds[clinics, year, places.astype(int) + side] for side in (0, 1))
        biopsy = comes & (rng.logistic(size=men) < lower + (upper - lower) * (places % 1))
        found = biopsy & is_high & (rng.random(men) < FINDS)
        band = (rng.random((men, 1)) > PSA[1 * is_high, :2].cumsum(axis=1)).sum(axis=1)
        columns = {"year": year, "psa": bands, "plan": np.where(biopsy, "biopsy", "defer"), "clinic": clinics}
        columns |= {"own_psa": np.where(found, "", BANDS[band]), "pathology": np.where(found, "cancer", "")}
        tables.append(pd.DataFrame(columns).rename_axis("man")[comes])
        waited = progression + (1 - progression) * risks if idle else risks
        risks = np.where(comes, next_risk(risks, biopsy, band, progression)[1], waited)
        is_high |= (rng.random(men) < progression) & (comes | idle)
        bands, is_followed = np.where(comes, BANDS[band], ""), is_followed & ~found
    return pd.concat(tables).reset_index()


def interval(table, pomdp=None, name="biopsy", unknown=None, **sections):
    found = pi.learn(table, spec(**sections), model=pomdp or model(), unknown=unknown, folds=2)
    return found.terms.loc[name, ["value", "low", "high"]].to_numpy(), "poor fit" in found.problems


def choices_stop(rng):
    return *interval(surveillance(rng)), PRICE


def clinics(rng, count=20, unequal=False):
    shares = rng.dirichlet(np.full(count, 1 if unequal else 100))
    table = surveillance(rng, prices=rng.normal(PRICE, 0.05, count), shares=shares)
    return *interval(table, visits={"cluster": "clinic"}), PRICE


def uncertain_probability(rng):
    return *interval(surveillance(rng, progression=rng.normal(PROGRESSION, 0.01)), model(0.01)), PRICE


def unknown_probability(rng):
    return *interval(surveillance(rng, progression=0.09), name="progression", unknown="biopsy,progression"), 0.09


def late_after_idle_years(rng):
    return *interval(surveillance(rng, entry=3, idle=True), visits={"late_entry": "idle"}), PRICE


def late_with_a_belief(rng):
    belief = {"low": 1 - STARTS_HIGH, "high": STARTS_HIGH}
    return *interval(surveillance(rng, entry=3), visits={"late_entry": belief}), PRICE


def result_after_action(rng):
    return *interval(surveillance(rng), observation={"column": "own_psa", "timing": "after action"}), PRICE


def unrecorded_results(rng, share=0.2):
    table = surveillance(rng)
    return *interval(table.assign(psa=table["psa"].mask(rng.random(len(table)) < share, ""))), PRICE


def price_by_covariate(rng):
    table = surveillance(rng, prices=(PRICE, PRICE + 0.2))
    return *interval(table, name="clinic on biopsy", action={"covariates": "clinic"}), 0.2


# Without a given model


def survivors(rng, people=1_500, effect=1.0):
    """Age is the time. People enrol at 50 to 75 if they are alive. Smoking multiplies the rate of onset by `effect`."""
    smokes = rng.integers(2, size=people)
    onset, otherwise = 50 + rng.exponential([1 / (0.03 * effect**smokes), np.full(people, 1 / 0.02)])
    death = np.where(otherwise < onset, otherwise, onset + rng.exponential(1 / 0.1, people))
    ages = rng.integers(50, 76, (people, 1)) + np.arange(0, 9, 2)
    who, visit = np.nonzero(ages < death[:, None])
    visits = {"id": who, "age": ages[who, visit], "state": np.where(ages[who, visit] < onset[who], "well", "ill")}
    died = np.flatnonzero((ages[:, 0] < death) & (death < ages[:, -1]))
    table = pd.concat([pd.DataFrame(visits), pd.DataFrame({"id": died, "age": death[died], "state": "dead"})])
    return table.assign(smokes=smokes[table["id"]])


def survival_spec(visits=(), **process):
    moves = {"well": ["ill", "dead"], "ill": "dead"}
    return {
        "process": {"states": ["well", "ill", "dead"], "absorbing": "dead", "rates": True, "moves": moves} | process,
        "visits": {"person": "id", "time": "age", "origin": 50, **dict(visits)},
        "state": {"column": "state"},
    }


def late_entry_alive(rng):
    found = pi.learn(survivors(rng), survival_spec()).probabilities.set_index(["state", "outcome"])
    return found.loc[("well", "dead"), ["estimate", "low", "high"]].to_numpy(float), False, 0.02


def rate_by_covariate(rng):
    found = pi.learn(survivors(rng, effect=2.0), survival_spec(covariates={"column": "smokes", "on": "well -> ill"}))
    return found.effects.loc[0, ["ratio", "low", "high"]].to_numpy(float), False, 2.0


MOVES = np.array([[0.9, 0.09, 0.01], [0.1, 0.84, 0.06], [0, 0, 1]])
SIZES = np.array([[0.9, 0.08, 0.02], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
THRESHOLD = 0.15


def biopsies(rng, people=4_000, finds=0.8, thresholds=(THRESHOLD,)):
    """Cancer is diagnosed only by a biopsy, which has even odds at the threshold of a person's clinic."""

    def draw(chances):
        return (rng.random((people, 1)) > chances[:, :-1].cumsum(axis=1)).sum(axis=1)

    beliefs, diagnosed, tables = np.tile([0.75, 0.22, 0.03], (people, 1)), np.full(people, np.nan), []
    states, clinic = draw(beliefs), np.arange(people) % len(thresholds)
    for year in range(6):
        size = draw(SIZES[states])
        beliefs = beliefs * SIZES.T[size] / (beliefs * SIZES.T[size]).sum(axis=1, keepdims=True)
        biopsy = rng.logistic(size=people) < 20 * (beliefs[:, 2] - np.take(thresholds, clinic))
        columns = {"year": year, "size": size, "plan": np.where(biopsy, "biopsy", "wait"), "is_ill": states == 2}
        tables.append(pd.DataFrame(columns).rename_axis("id")[np.isnan(diagnosed)])
        diagnosed[np.isnan(diagnosed) & biopsy & (states == 2) & (rng.random(people) < finds)] = year
        beliefs[:, 2] *= 1 - finds * biopsy
        beliefs, states = beliefs @ MOVES, draw(MOVES[states])
    table = pd.concat(tables).reset_index()
    return table.assign(diagnosed=diagnosed[table["id"]], clinic=clinic[table["id"]])


def biopsy_spec(**diagnosis):
    process = {"states": ["well", "early", "ill"], "actions": ["wait", "biopsy"], "observations": ["0", "1", "2"]}
    return {
        "process": process | {"target": "ill", "intervention": "biopsy", "absorbing": "ill", "action_changes": []},
        "visits": {"person": "id", "time": "year"},
        "observation": {"column": "size"},
        "action": {"column": "plan"},
        "diagnosis": {"column": "diagnosed", **diagnosis},
    }


def found_by_biopsy(rng, clinics=0, unrecorded=0.0):
    table = biopsies(rng, 2_000, thresholds=rng.normal(THRESHOLD, 0.03, clinics) if clinics else [THRESHOLD])
    table["size"] = table["size"].mask(rng.random(len(table)) < unrecorded)
    spec = biopsy_spec(found="by intervention")
    spec["visits"] |= {"cluster": "clinic"} if clinics else {}
    found = pi.learn(table, spec, folds=2, bootstrap=40, iterations=1)
    return found.estimates.loc[("causal", "threshold"), ["estimate", "low", "high"]].to_numpy(float), False, THRESHOLD


def trials(simulation, seeds):
    """The mean estimate, the truth, and the shares of the intervals that cover it and of the fits called poor."""
    found, are_poor, truths = zip(*(simulation(np.random.default_rng(seed)) for seed in seeds), strict=True)
    estimates, lows, highs = np.transpose(found)
    return np.mean(estimates), truths[0], np.mean((lows <= truths[0]) & (truths[0] <= highs)), np.mean(are_poor)
