"""NLST with five folds; Rust's fit; ten times the records; coverage of planted costs; and EM beside hmmlearn."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from hmmlearn.hmm import CategoricalHMM
from timing import command, report, seconds

import pomdp_inverse as pi
from pomdp_inverse.learning.em import em_step, first_guess
from pomdp_inverse.learning.histories import Histories, Structure
from pomdp_inverse.learning.records import read_records
from pomdp_inverse.learning.simulate import simulate_records
from pomdp_inverse.learning.spec_file import read_spec

from planted import bus_engines, bus_spec, coverage, four_stages, informative_test  # isort: skip

nlst = Path(os.environ["POMDP_INVERSE_CORPUS"]) / "records" / "nlst_ct_visits.csv"


def hidden_engines():
    """An engine is good or bad, which is hidden, and a bad one runs fewer miles. The probabilities are invented."""
    rises, ageing, keep = (
        [[0.25, 0.72, 0.03], [0.55, 0.44, 0.01]],
        [[0.95, 0.05], [0.01, 0.99]],
        np.zeros((2, 90, 2, 90)),
    )
    for condition, miles, rise in np.ndindex(2, 90, 3):
        keep[condition, miles, :, min(miles + rise, 89)] += rises[condition][rise] * np.array(ageing[condition])
    keep, costs = keep.reshape(180, 180), np.kron(np.eye(2), 0.001 * np.arange(90))
    terms = [
        pi.Term("RC", [[0], [1]]),
        *(pi.Term(name, [own, 0 * own]) for name, own in zip(("good", "bad"), costs, strict=True)),
    ]
    return pi.POMDP.from_arrays(
        [keep, keep[[0] * 180]],
        [np.tile(np.eye(90), (2, 1))] * 2,
        terms,
        horizon="infinite",
        discount=0.9999,
        actions=["keep", "replace"],
        observations=map(str, range(90)),
    )


def growth(what, small, large):
    (time, memory), (more_time, more_memory) = command(small), command(large)
    report(f"{what} ({memory:.0f} MB)", time, "s", at_most=30)
    report("  ten times the records: time", more_time / time, "x", at_most=12)
    report("  ten times the records: memory", more_memory / memory, "x", at_most=12)


with tempfile.TemporaryDirectory() as scratch:
    table = pd.read_csv(nlst, dtype=str)
    pd.concat(table.assign(pid=table["pid"] + f"-{copy}") for copy in range(10)).to_csv(
        f"{scratch}/ten.csv", index=False
    )
    line = "learn {} --spec {} --bootstrap 0 --out " + f"{scratch}/out"
    growth("NLST, five folds", line.format(nlst, "nlst"), line.format(f"{scratch}/ten.csv", "nlst"))
    # Copies of one person merge into one history. With a risk score each, these people do not.
    for people in (5_000, 50_000):
        simulate_records(read_spec("lung"), people).to_csv(f"{scratch}/{people}.csv", index=False)
    growth("5,000 simulated people", *(line.format(f"{scratch}/{people}.csv", "lung") for people in (5_000, 50_000)))

    folder, buses = Path(scratch), pd.read_csv(nlst.with_name("bus_months.csv"))
    (folder / "buses.toml").write_text(bus_spec())
    times = []
    for copies in (1, 10):
        pd.concat(buses.assign(bus=buses["bus"] + 10_000 * n) for n in range(copies)).to_csv(folder / "b.csv")
        times.append(seconds(lambda: pi.learn(folder / "b.csv", folder / "buses.toml", model=bus_engines(0.9999)), 3))
    report("Rust's fit at the discount 0.9999, without imports", times[0], "s", at_most=5)
    report("  ten times the records: time", times[1] / times[0], "x", at_most=12)

    worn = buses.query("group == 4")
    report(
        "the same engines with a hidden condition: 180 states, without imports",
        seconds(lambda: pi.learn(worn, folder / "buses.toml", model=hidden_engines()), 1),
        "s",
        at_most=20,
    )

    for name, pomdp, unknown, noise in (
        ("a test that only informs, 8 epochs", informative_test(8), ["illness", "test", "treatment"], 1),
        ("four hidden states, in dollars, 6 epochs", four_stages(horizon=6), ["blood_test", "surgery"], 1_000),
    ):
        covered, means = coverage(pomdp, unknown, noise, folder, samples=200, people=1_000)
        for term in unknown:
            what = f"{name}: {term}, {means[term]:.4g} for {pomdp.term(term).value[0]:g}"
            report(what, 100 * covered[term], "%", at_least=90, at_most=99)

# Where the two overlap: no actions, labels or gaps.
cohort = read_records(nlst, read_spec("nlst")).cohort
cohort = cohort.only(cohort.visited.sum(axis=1) == cohort.lengths)
cohort = replace(cohort, labels=0 * cohort.labels, actions=0 * cohort.actions)
guess = first_guess(np.ones((3, 3), dtype=bool), np.ones((3, 5), dtype=bool), 1)
fitted = {}


def ours(cohort=cohort):
    histories, chain = Histories(cohort, Structure(1)), guess
    for _ in range(5):
        chain = em_step(histories, chain)[1]
    fitted["ours"] = chain.transition[0]


def theirs():
    model = CategoricalHMM(3, n_iter=5, tol=0, init_params="", implementation="scaling")
    model.startprob_, model.transmat_, model.emissionprob_ = guess.start, guess.transition[0], guess.observation[0]
    fitted["theirs"] = model.fit(cohort.observations[cohort.visited][:, None], cohort.lengths).transmat_


baseline = seconds(theirs, 1)
report(f"five EM steps on {len(cohort):,} people, against hmmlearn", baseline / seconds(ours), "x", at_least=10)
assert np.allclose(fitted["ours"], fitted["theirs"], rtol=0, atol=1e-10)
distinct = replace(cohort, starts=np.random.default_rng(0).dirichlet(np.ones(3), len(cohort)))
report("  with no two histories alike", baseline / seconds(lambda: ours(distinct)), "x", at_least=10)
