"""Random MDPs under each criterion, with ties and barred actions, against policy iteration and a plain LP."""

import itertools

import mdps
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import pomdp_inverse as pi

CRITERIA = {"discounted": 0.9, "nearly undiscounted": 0.9999, "total": 1, "average": None}
FORMS = [pi.rivals.OneStep(value_variables=False), pi.rivals.OneStep(value_variables=True)]
every_case = pytest.mark.parametrize(("criterion", "seed"), list(itertools.product(CRITERIA, range(8))))


class Random:
    """Three features, of which the first is known. Odd seeds have twin actions and whole numbers, and so ties."""

    def __init__(self, criterion, seed):
        rng, self.discount = np.random.default_rng(seed), CRITERIA[criterion]
        n_actions, n_states = rng.integers([2, 3], [4, 8])
        moves = rng.random((n_actions, n_states, n_states)) * (rng.random((n_actions, n_states, n_states)) < 0.4)
        self.features, self.weights = rng.normal(size=(3, n_actions, n_states)), np.append(1, rng.uniform(-1, 1, 2))
        if seed % 2:
            moves, self.features, self.weights = np.ceil(2 * moves), self.features.round(), np.sign(self.weights)
            moves[1, 0], self.features[:, 1, 0] = moves[0, 0], self.features[:, 0, 0]
        moves[..., -1] += 0.3  # so every policy is unichain, or ends
        if criterion == "total":
            moves[:, -1], self.features[..., -1] = np.eye(n_states)[-1], 0
        self.moves, self.allowed = moves / moves.sum(axis=2, keepdims=True), rng.random((n_actions, n_states)) < 0.75
        self.allowed[rng.integers(n_actions, size=n_states), np.arange(n_states)] = self.allowed[:, :2] = True
        self.start, self.sign = rng.dirichlet(np.ones(n_states)), [1, -1][seed // 2 % 2]
        stated = self.moves * self.allowed[..., None]
        self.mdp = pi.POMDP.from_mdp(
            [sparse.coo_array(each) for each in stated] if seed // 4 else stated,
            [
                pi.Term(name, self.sign * f, w, (-2, 2))
                for name, f, w in zip("kxy", self.features, self.weights, strict=True)
            ],
            allowed=self.allowed,
            start=self.start,
            sense="maximize" if self.sign > 0 else "minimize",
            **({"average": True} if self.discount is None else {"discount": self.discount}),
        )
        self.best = mdps.policy_iteration(
            self.moves, np.tensordot(self.weights, self.features, 1), self.discount, self.allowed
        )[0]
        self.other = (rng.random(self.allowed.shape) * self.allowed).argmax(axis=0)

    def form(self, table):
        """The table's value from the start, by feature."""
        values, gain = mdps.table_values(self.moves, np.moveaxis(self.features, 0, -1), np.array(table), self.discount)
        return gain if self.discount is None else self.start @ values

    def rows(self, table):
        return mdps.gap_rows(self.moves, self.features, table, self.discount, self.allowed)

    def program(self, table, rivals, **options):
        return pi.InverseProgram(self.mdp, pi.Table(table), unknown=["x", "y"], rivals=rivals, **options)


BOUNDS = [(1, 1), (-2, 2), (-2, 2)]


@every_case
def test_the_best_table_and_any_tables_counts(criterion, seed):
    model = Random(criterion, seed)
    best = pi.optimize(model.mdp)
    assert (best.status, best.value) == ("optimal", pytest.approx(model.sign * model.form(model.best) @ model.weights))
    assert (model.rows(best.policy.actions) @ model.weights).min() > -1e-8
    counts = pi.evaluate(model.mdp, pi.Table(model.other)).expected
    assert list(counts.values()) == pytest.approx(model.sign * model.form(model.other), abs=1e-8)


@every_case
@pytest.mark.parametrize("generate", [False, True])
def test_both_forms_give_the_plain_programs_ranges_or_its_infeasibility(criterion, seed, generate):
    model = Random(criterion, seed)
    for table, rivals in itertools.product((model.best, model.other), FORMS):
        expected = mdps.ranges(model.rows(table), BOUNDS, [1, 2])
        result = model.program(table, rivals, generate=generate).solve()
        assert result.status == ("infeasible" if expected is None else "optimal")
        if expected is None:
            assert {member.kind for member in result.conflict} <= {"rival", "bound"} and result.repairs
        else:
            assert result.ranges[["low", "high"]].to_numpy() == pytest.approx(expected, abs=2e-6)
            assert result.regret <= result.precision


@every_case
def test_both_forms_give_one_optimum_of_each_objective_on_the_gaps(criterion, seed):
    model = Random(criterion, seed)
    rows = model.rows(model.best)
    states, actions = np.nonzero(rows.any(axis=2))
    choosing = np.unique(states)
    at_most, bounds = np.hstack([-rows[states, actions], states[:, None] == choosing]), [(0, None)] * len(choosing)
    least = linprog(np.repeat([0, -1], [3, len(choosing)]), at_most, np.zeros(len(states)), bounds=BOUNDS + bounds)
    total = linprog(-rows.sum(axis=(0, 1)), -rows.reshape(-1, 3), np.zeros(rows[..., 0].size), bounds=BOUNDS)
    expected = {
        "max-min-gap": -least.fun / len(choosing),
        "max-sum-gap": -total.fun / (model.allowed.sum() - len(rows)),
    }
    for rivals, (objective, optimum) in itertools.product(FORMS, expected.items()):
        result = model.program(model.best, rivals).solve(objective, ranges="none")
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, abs=1e-7))


@every_case
def test_the_least_regret_is_that_against_every_table(criterion, seed):
    model = Random(criterion, seed)
    tables = itertools.product(*map(np.flatnonzero, model.allowed.T))
    gains = np.array([model.form(table) for table in tables]) - model.form(model.other)
    plain = linprog(
        [0, 0, 0, 1], np.column_stack([gains, -np.ones(len(gains))]), np.zeros(len(gains)), bounds=[*BOUNDS, (0, None)]
    )
    for rivals in (*FORMS, "adaptive"):
        program = model.program(model.other, rivals)
        result = program.solve("min-regret")
        least = pytest.approx(plain.fun, rel=1e-7, abs=10 * result.precision)
        assert (result.status, result.objective, result.regret, program.regret()) == ("optimal", least, least, least)


@pytest.mark.parametrize("seed", range(6))
def test_a_finite_horizon_against_backward_induction(seed):
    model, horizon, discount = Random("discounted", seed), 4, 0.9
    mdp, rewards = model.mdp.window(horizon=horizon), np.moveaxis(model.features, 0, -1)
    later, table, rows = np.zeros(rewards.shape[1:]), [], []
    for _ in range(horizon):
        by_action = rewards + discount * model.moves @ later
        table.insert(0, np.where(model.allowed, by_action @ model.weights, -np.inf).argmax(axis=0))
        later = by_action[table[0], np.arange(len(later))]
        rows.append((later - by_action)[model.allowed])
    assert pi.optimize(mdp).value == pytest.approx(model.sign * model.start @ later @ model.weights)
    expected = mdps.ranges(np.round(rows, 11), BOUNDS, [1, 2])
    least = pi.InverseProgram(mdp, pi.Table(model.other), unknown=["x", "y"], rivals="adaptive").solve().objective
    for rivals in FORMS:
        result = pi.InverseProgram(mdp, pi.Table(np.array(table)), unknown=["x", "y"], rivals=rivals).solve()
        assert result.ranges[["low", "high"]].to_numpy() == pytest.approx(expected, abs=1e-6)
        other = pi.InverseProgram(mdp, pi.Table(model.other), unknown=["x", "y"], rivals=rivals)
        assert other.solve("min-regret").objective == pytest.approx(least, abs=1e-7)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_large_model_in_which_any_state_leads_anywhere(criterion):
    """Its equations cannot be factorised, so they are iterated. Value iteration checks them."""
    rng, size, discount = np.random.default_rng(0), 6_000, CRITERIA[criterion]
    targets, rewards = rng.integers(size, size=(3, size, 4)), rng.random((3, size))
    if criterion == "total":
        targets[..., 0], targets[:, -1], rewards[:, -1] = size - 1, size - 1, 0
    moves = [
        sparse.coo_array((np.full(4 * size, 0.25), (np.repeat(range(size), 4), to.ravel())), (size, size))
        for to in targets
    ]
    settings = {"average": True} if discount is None else {"discount": discount}
    best = pi.optimize(pi.POMDP.from_mdp(moves, [pi.Term("reward", rewards, 1)], **settings))
    values = np.zeros(size)
    for _ in range(400):
        before, values = values, (rewards + (discount or 1) * values[targets].mean(axis=2)).max(axis=0)
    step = (values - before).mean()
    expected = step if discount is None else values.mean() + (0 if discount == 1 else step * discount / (1 - discount))
    assert (best.status, best.value) == ("optimal", pytest.approx(expected, rel=1e-9))
