import itertools
from dataclasses import replace

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM

import pomdp_inverse as pi
from pomdp_inverse.learning.beliefs import follow
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.em import em_step, fit_chain
from pomdp_inverse.learning.histories import Chain, Histories, Structure

LABEL_SETS = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 1]], dtype=bool)
SIGNAL_SETS = np.vstack([np.eye(4), [1, 1, 0, 0], np.ones(4)]) > 0


def random_chain(rng, n_actions):
    return Chain(
        *(rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in [(3,), (n_actions, 3, 3), (n_actions, 3, 4)])
    )


def random_cohort(rng, people, plain, longest=4):
    shape, lengths = (people, longest), rng.integers(1, longest + 1, people)
    within = np.arange(longest) < lengths[:, None]
    observations = np.where(within, rng.integers(*((0, 4) if plain else (MISSING, 5)), shape), MISSING)
    actions = np.where(within, np.zeros(shape, dtype=int) if plain else rng.integers(MISSING, 2, shape), MISSING)
    labels = within * (0 if plain else rng.choice(3, shape, p=[0.6, 0.3, 0.1]))
    starts = None if plain else rng.dirichlet(np.ones(3), people)
    return Cohort(observations, SIGNAL_SETS, actions, labels, LABEL_SETS, within, lengths, np.ones(people), starts)


def test_em_equals_hmmlearn_without_actions_or_labels():
    rng = np.random.default_rng(0)
    chain, cohort = random_chain(rng, 1), random_cohort(rng, 200, plain=True, longest=7)
    theirs = CategoricalHMM(3, n_iter=5, tol=0, init_params="")
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = chain.start, chain.transition[0], chain.observation[0]
    theirs.fit(cohort.observations[cohort.visited][:, None], cohort.lengths)
    for expected in theirs.monitor_.history:
        value, chain = em_step(Histories(cohort, Structure(1)), chain)
        assert value == pytest.approx(expected, rel=1e-13)
    for ours, expected in zip(
        chain.arrays.values(), (theirs.startprob_, theirs.transmat_, theirs.emissionprob_), strict=False
    ):
        assert ours.ravel() == pytest.approx(expected.ravel(), abs=1e-12)


def path_chances(chain, cohort, person, length, use_labels=True):
    before = [0, *np.maximum(cohort.actions[person], 0)]
    for path in itertools.product(range(3), repeat=length):
        chance = cohort.starts[person, path[0]]
        for t, state in enumerate(path):
            seen = cohort.observations[person, t]
            chance *= chain.transition[before[t], path[t - 1], state] if t else 1
            chance *= chain.observation[before[t], state] @ SIGNAL_SETS[seen]
            chance *= LABEL_SETS[cohort.labels[person, t], state] if use_labels else 1
        yield path, chance, before


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_em_equals_brute_force_with_actions_labels_gaps_and_risks(seed, shared):
    rng = np.random.default_rng(seed)
    chain, cohort = random_chain(rng, 2), random_cohort(rng, 40, plain=False)
    moves, signals, expected = np.zeros((2, 3, 3)), np.zeros((2, 3, 4)), 0.0
    for person, length in enumerate(cohort.lengths):
        paths = list(path_chances(chain, cohort, person, length))
        total = sum(chance for _, chance, _ in paths)
        expected += np.log(total)
        for (path, chance, before), t in itertools.product(paths, range(length)):
            moves[before[t], path[t - 1], path[t]] += chance / total * (t > 0)
            shown = chain.observation[before[t], path[t]] * SIGNAL_SETS[seen := cohort.observations[person, t]]
            signals[before[t], path[t]] += chance / total * shown / shown.sum() * (seen != MISSING)
    value, after = em_step(Histories(cohort, Structure(2)), chain, () if shared else ("transitions", "observations"))
    assert value == pytest.approx(expected, rel=1e-12)
    for ours, counts in ((after.transition, moves), (after.observation, signals)):
        counts = counts + shared * counts[::-1]
        assert ours == pytest.approx(counts / counts.sum(axis=-1, keepdims=True), abs=1e-12)


def test_beliefs_are_bayes_rule_on_the_past_without_labels():
    rng = np.random.default_rng(0)
    chain, cohort = random_chain(rng, 2), random_cohort(rng, 15, plain=False)
    histories = Histories(cohort, Structure(2))
    merged, step = histories.cohort, histories.step_of_beliefs(chain, *np.zeros((2, 3), dtype=bool))
    given = merged.observations, merged.visited, step, np.ones(3, dtype=bool), merged.epochs(1), merged.values_of([])
    beliefs = follow(merged, *given)[1][histories.places]
    for person, t in np.argwhere(cohort.visited):
        ends, chances, _ = zip(*path_chances(chain, cohort, person, t + 1, use_labels=False), strict=True)
        assert beliefs[person, t] == pytest.approx(np.bincount(np.array(ends)[:, -1], chances) / sum(chances))


@pytest.mark.parametrize("seed", range(5))
def test_the_likelihood_never_falls_and_zeros_stay(seed):
    rng = np.random.default_rng(seed)
    chain = random_chain(rng, 2)
    chain.transition[:, 1] = [0, 0.5, 0.5]
    cohort = random_cohort(rng, 100, plain=False)
    fit = fit_chain(Histories(replace(cohort, labels=cohort.labels % 2), Structure(2)), chain, max_rounds=60)
    assert len(fit.history) > 5
    assert np.diff(fit.history).min() > -1e-9
    assert not fit.chain.transition[:, 1, 0].any()


def test_a_long_stay_in_an_absorbing_state_gives_no_nan():
    chain = random_chain(np.random.default_rng(0), 1)
    chain.transition[0, 2], chain.observation[0, 2] = [0, 0, 1], [1e-6, 1 - 1e-6, 0, 0]
    zeros = np.zeros((1, 3000), dtype=int)
    labels = np.where(np.arange(3000) == 1, 2, zeros)
    cohort = Cohort(zeros, SIGNAL_SETS, zeros, labels, LABEL_SETS, zeros == 0, np.array([3000]), np.ones(1))
    value, after = em_step(Histories(cohort, Structure(1)), chain)
    assert all(np.isfinite(array).all() for array in (value, *after.arrays.values()))
    assert after.transition[0, 2].tolist() == [0, 0, 1]
    labels[0, 5] = 1
    with pytest.raises(pi.InputError, match="epoch 5, the records of 1 people are impossible"):
        em_step(Histories(cohort, Structure(1)), chain)
