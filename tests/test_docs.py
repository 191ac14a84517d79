"""The docs' Python and the examples run as written, and compute what they claim.

Inverse programs are checked against the same program written out for scipy's `linprog`, against enumeration of the
schedules, or against reference values that were computed independently of this project. The figures that the text
quotes are checked in test_docs_figures.py.
"""

import itertools
import re
import runpy
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import linprog
from support import BELIEF, CLINICAL, PRECLINICAL, require_solver

import pomdp_inverse as pi
from pomdp_inverse.inverse import model

ROOT = Path(__file__).parents[1]
EXAMPLES = {path.stem: path for path in sorted((ROOT / "docs" / "examples").glob("*.py"))}
PAGES = {"README": ROOT / "README.md"} | {
    path.relative_to(ROOT / "docs").with_suffix("").as_posix(): path for path in sorted((ROOT / "docs").rglob("*.md"))
}
MORTALITIES = [PRECLINICAL, CLINICAL]
MEAN_GAP = 0.0012149024  # the reference value of max-sum-gap for uspstf-2009 at ages 50-54, with every default

# Each of these has a test of its own, below or in test_docs_figures.py. Any other page or example is only run.
CHECKED_PAGES = {
    "explanation/method",
    "how-to/add-objectives-and-blocks",
    "how-to/add-rivals",
    "how-to/build-a-model",
    "how-to/closed-loop-policies",
    "how-to/compare",
    "how-to/edit-the-program",
    "how-to/impute",
    "how-to/reports",
    "how-to/sensitivity",
    "how-to/sweeps",
    "tutorials/mdp-and-pomdp",
    "tutorials/inverse-rl",
    "tutorials/patient-records",
}
CHECKED_EXAMPLES = {
    "custom_constraint",
    "custom_objective",
    "identification",
    "infeasibility",
    "nonlinear_start_belief",
    "solver_swap",
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Script:
    """A page's Python or an example, once run: its global names, and the objects that it printed."""

    def __init__(self, path):
        self.objects = []
        if path.suffix == ".py":
            self.names = runpy.run_path(str(path), {"print": self.print}, run_name="__main__")
        else:
            self.names = {"__name__": "docs", "print": self.print}
            exec("\n".join(re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)), self.names)

    def print(self, *objects, **options):
        self.objects += objects
        print(*objects, **options)

    def printed(self, kind):
        return [item for item in self.objects if isinstance(item, kind)]

    def table_with(self, column):
        return next(table for table in self.printed(pd.DataFrame) if column in table.columns)


# Oracles. They use forward values alone, and none of the code that builds or solves an inverse program.


def all_schedules(pomdp):
    return [",".join(actions) for actions in itertools.product(pomdp.actions, repeat=pomdp.horizon)]


def gap_rows(pomdp, schedule, belief=None, unknown=None):
    """A row per rival schedule: the unknowns' coefficients in its gap, and then the constant."""
    values = pi.coefficients(pomdp, belief=belief, unknown=unknown).to_frame().T
    designated = str(pomdp.schedule(schedule))
    return pomdp.sign * (values.drop(designated) - values.loc[designated]).to_numpy()


class ScreeningLP:
    """The default program of breast_cancer within one age group, written out for `linprog`.

    The variables are each epoch's preclinical mortality, each epoch's clinical mortality, and `extra` auxiliary ones.
    All lie from 0 to 1. The attributes `early`, `late` and `extra` hold their unit vectors, so that a linear
    expression is a sum of those.
    """

    SCALE = 1e4  # gaps are small beside linprog's absolute tolerances

    def __init__(self, pomdp, schedule="uspstf-2009", belief=None, tolerance=0.1, extra=0):
        self.known = np.concatenate([pomdp.term(name).value for name in MORTALITIES])
        self.early, self.late, self.extra = np.split(
            np.eye(2 * pomdp.horizon + extra), [pomdp.horizon, 2 * pomdp.horizon]
        )
        self.rewards = np.vstack([self.early, self.late])
        rows = self.SCALE * gap_rows(pomdp, schedule, belief)
        self.gaps, self.gap_constants = rows[:, :-1] @ self.rewards, rows[:, -1]
        self.rows, self.limits = [], []
        self.at_most(-self.gaps, self.gap_constants)
        self.at_most(self.early - self.late, 0)
        for term in (self.early, self.late):
            self.at_most(term - term[0], tolerance)
            self.at_most(term[0] - term, tolerance)

    def at_most(self, rows, limits):
        self.rows.append(np.atleast_2d(rows))
        self.limits.append(np.broadcast_to(limits, len(self.rows[-1])))

    def with_falling_capped_clinical_mortality(self):
        """The two constraints that edit-the-program.md adds."""
        self.at_most(self.late[1:] - self.late[:-1], 0)
        self.at_most(self.late[0], 0.4)
        return self

    def minimum(self, cost, integrality=None):
        rows, limits = np.vstack(self.rows), np.concatenate(self.limits)
        found = linprog(cost, rows, limits, bounds=(0, 1), integrality=integrality, options={"mip_rel_gap": 0})
        assert found.success, found.message
        return found.fun

    def maximum(self, cost, integrality=None):
        return -self.minimum(-cost, integrality)

    def range(self, expression):
        return [self.minimum(expression), self.maximum(expression)]

    def greatest_mean_gap(self, integrality=None):
        return (self.maximum(self.gaps.mean(axis=0), integrality) + self.gap_constants.mean()) / self.SCALE

    def greatest_least_gap(self):
        """The last auxiliary variable is the least gap."""
        self.at_most(self.SCALE * self.extra[-1] - self.gaps, self.gap_constants)
        return self.maximum(self.extra[-1])

    def least_distance(self):
        """The L1 distance to the known rewards. The first auxiliary variables are the absolute differences."""
        differences = self.extra[: len(self.known)]
        self.at_most(self.rewards - differences, self.known)
        self.at_most(-self.rewards - differences, -self.known)
        return self.minimum(differences.sum(axis=0))


def least_regret(rows_by_belief, weights):
    """The least weighted regret over the cost of a mammogram. The variables are that cost and each belief's regret."""
    blocks, limits = [], []
    for number, rows in enumerate(rows_by_belief):
        block = np.zeros((len(rows), 1 + len(weights)))
        block[:, 0], block[:, 1 + number] = -rows[:, 0], -1
        blocks.append(block)
        limits.append(ScreeningLP.SCALE * rows[:, 1])
    return linprog([0, *weights], np.vstack(blocks), np.concatenate(limits)).fun / ScreeningLP.SCALE


def assert_best_of_all_schedules(result, pomdp, schedule="uspstf-2009"):
    assert result.status == "optimal"
    rewards = result.rewards[MORTALITIES].to_numpy().T.ravel()
    assert (gap_rows(pomdp, schedule) @ [*rewards, 1]).min() > -1e-10


# The pages


def test_the_guide_to_rivals_uses_both_sets_in_solve_and_in_compare(window):
    script = Script(PAGES["how-to/add-rivals"])
    values = pi.coefficients(window, unknown=["mammogram"]).to_frame().T
    listed = [schedule for schedule in values.index if schedule.split(",").count("S") <= 2]
    spaced = [schedule for schedule in values.index if ",S,S," not in f",{schedule},"]
    comparisons = [item for item in script.objects if hasattr(item, "frontier")]
    cases = zip(("50+53", "uspstf-2009"), (listed, spaced), script.printed(pi.Result), comparisons, strict=True)
    for schedule, rivals, result, comparison in cases:
        regret = least_regret([(values.loc[rivals] - values.loc[str(window.schedule(schedule))]).to_numpy()], [1])
        assert (result.status, result.objective) == ("optimal", pytest.approx(regret))
        assert comparison.table.loc[schedule, "regret"] == pytest.approx(regret)


@pytest.mark.parametrize(
    ("name", "page"),
    [("sum_of_slacks", "add-objectives-and-blocks"), ("convex", "add-objectives-and-blocks"), ("spaced", "add-rivals")],
)
def test_a_guide_shows_its_class_as_the_example_has_it(name, page):
    source = (ROOT / "docs" / "examples" / "extensions" / f"{name}.py").read_text("utf-8")
    definition = re.search(r"^(@dataclass\n)?class .*?(?=\n\n\nif __name__)", source, re.DOTALL | re.MULTILINE)[0]
    assert definition in PAGES[f"how-to/{page}"].read_text("utf-8")


def test_the_guide_to_objectives_and_blocks_solves_its_classes_together(lifetime):
    script = Script(PAGES["how-to/add-objectives-and-blocks"])
    [result], pomdp = script.printed(pi.Result), lifetime.window(ages=(50, 53))
    imputed, own = result.apply(pomdp), str(pomdp.schedule("uspstf-2009"))
    rivals = [schedule for schedule in all_schedules(pomdp) if schedule.split(",").count("S") <= 3 and schedule != own]
    slacks = [max(0, 1e-4 + result.value - pi.evaluate(imputed, rival).value) for rival in rivals]
    assert (result.status, result.objective) == ("optimal", pytest.approx(sum(slacks), abs=1e-10))
    assert np.diff(result.rewards[CLINICAL], 2).min() >= -1e-9
    assert script.names["done"].statuses == {"optimal": 16}


def test_method_md_has_the_equations_of_the_model():
    equations = re.search(r"```text\n(optimise.*?)```", PAGES["explanation/method"].read_text("utf-8"), re.DOTALL)[1]
    assert textwrap.indent(equations, "    ") in model.__doc__


def test_editing_the_program_solves_each_objective_and_shares_a_reward(window):
    script = Script(PAGES["how-to/edit-the-program"])
    mean_gap, nearest, chain = script.printed(pi.Result)[:3]
    for result in (mean_gap, nearest, chain):
        assert_best_of_all_schedules(result, window)
    lp = ScreeningLP(window, extra=21).with_falling_capped_clinical_mortality()
    assert mean_gap.objective == pytest.approx(lp.greatest_mean_gap())
    assert nearest.objective == pytest.approx(lp.least_distance())
    assert np.abs(nearest.rewards[MORTALITIES].to_numpy().T.ravel() - lp.known).sum() == pytest.approx(
        nearest.objective
    )
    assert dict(chain.stages)["max-min-gap"] == pytest.approx(lp.greatest_least_gap())
    assert chain.objective == pytest.approx(chain.rewards[MORTALITIES].diff().abs().sum().sum())

    assert script.printed(float) == pytest.approx([0.000708757306] * 2, rel=1e-6)  # the lifetime's reference value

    shared = script.table_with("weight")
    rows = [gap_rows(window, "50-54/2", None, ["mammogram"]), gap_rows(window, "50-54/1", BELIEF, ["mammogram"])]
    assert shared["weight"].tolist() == [0.75, 0.25]
    assert shared["weight"] @ shared["regret"] == pytest.approx(least_regret(rows, [0.75, 0.25]))


def test_imputing_gives_the_optimum_and_the_ranges_and_saves_them(window):
    result, lp = Script(PAGES["how-to/impute"]).names["result"], ScreeningLP(window)
    assert_best_of_all_schedules(result, window)
    assert result.objective == pytest.approx(MEAN_GAP, abs=5e-11)
    assert lp.greatest_mean_gap() == pytest.approx(MEAN_GAP, abs=5e-11)  # which also checks the oracle
    for name, term in ((PRECLINICAL, lp.early), (CLINICAL, lp.late)):
        assert result.ranges.loc[(name, "50-54"), ["low", "high"]].tolist() == pytest.approx(
            lp.range(term.mean(axis=0))
        )
    assert pi.Result.load("result.json").rewards.equals(result.rewards)


def test_reports_plots_rewards_that_make_the_policy_best(window):
    lines = {line.get_label(): line for line in Script(PAGES["how-to/reports"]).names["ax"].lines}
    gaps = gap_rows(window, "uspstf-2009") @ [*lines[PRECLINICAL].get_ydata(), *lines[CLINICAL].get_ydata(), 1]
    assert gaps.min() > -1e-10
    assert gaps.mean() == pytest.approx(MEAN_GAP, abs=5e-11)
    assert lines["test"].get_xdata().tolist() == [50, 52, 54]
    assert Path("rewards.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def comparing():
    return Script(PAGES["how-to/compare"])


def test_comparing_finds_each_schedules_least_regret(comparing, lifetime):
    comparison, pomdp = comparing.names["comparison"], lifetime.window(ages=(50, 69))

    def regret(schedule, cost):
        priced = pomdp.with_values({"mammogram": cost})
        return pi.evaluate(priced, schedule).value - pi.optimize(priced).value

    assert len(comparison.table) == 3
    for schedule, row in comparison.table.iterrows():
        assert row["value"] == pytest.approx(pi.evaluate(pomdp, schedule).value)
        assert row["regret"] == pytest.approx(regret(schedule, row["implied_cost"]))
        # The regret is convex in the cost, so a local minimum is the global one.
        assert row["regret"] < min(regret(schedule, share * row["implied_cost"]) for share in (0.999, 1.001))
    for _, row in comparison.frontier.iloc[1:-1:10].iterrows():
        assert regret(row["schedule"], (row["cost_from"] + row["cost_to"]) / 2) == pytest.approx(0, abs=1e-12)


def test_comparing_gives_an_interval_that_runs_from_one_icer_to_the_next(comparing):
    table, curves = comparing.names["study"].table, comparing.printed(pd.DataFrame)[-1]
    assert table.loc["colonoscopy-10", "cost_high"] == pytest.approx(table.loc["colonoscopy-5", "icer"])
    assert curves.sum(axis=1).tolist() == pytest.approx([1, 1])
    assert curves["colonoscopy-5"].is_monotonic_increasing


def test_method_gives_the_tree_the_coefficients_and_bayes_rule():
    script = Script(PAGES["explanation/method"])
    tree = script.table_with("probability")
    assert tree.groupby("epoch")["probability"].sum().tolist() == pytest.approx([1, 1, 1, 1])
    assert tree.loc[1, "probability"].tolist() == pytest.approx([0.8 * 0.9 + 0.2 * 0.2, 0.8 * 0.1 + 0.2 * 0.8])

    coefficients = script.table_with("a2,a1,a2")["a2,a1,a2"].drop("constant", level="term")
    assert coefficients.groupby("epoch").sum().tolist() == pytest.approx([1, 1, 1])
    [ours] = [item.to_frame() for item in script.objects if getattr(item, "arithmetic", "") == "buch-example"]
    table_2_2 = pd.read_csv(ROOT / "models" / "dissertation" / "table_2_2.csv", index_col=["term", "epoch"])
    assert ours.loc[table_2_2.index, table_2_2.columns].to_numpy() == pytest.approx(table_2_2.to_numpy(), abs=5.1e-6)

    # Under a1, s1 shows z1 for certain and s2 with probability 0.9. Then the state moves.
    joint = 0.8 * np.array([0.9, 0.1, 0]) + 0.2 * 0.9 * np.array([0.7, 0.2, 0.1])
    assert script.printed(np.ndarray)[0] == pytest.approx(joint / joint.sum())


def test_building_a_model_finds_the_costs_at_which_one_repair_is_best():
    script = Script(PAGES["how-to/build-a-model"])
    [ranges], sound = script.printed(pd.DataFrame), np.exp(-0.5 * np.arange(9))
    earned = 1000 * (0.4 + 0.6 * (sound[:-1] + sound[1:]) / 2) + 300 * np.diff(sound)
    assert script.objects[-1].value == pytest.approx(earned @ 1.03 ** -np.arange(8.0))

    def wear(fixes):
        worn = total = 0
        for fix in fixes:
            total += 0 if fix else worn
            worn = 0 if fix else worn + 0.1 * (1 - worn)
        return total

    designated, schedules = wear([0, 0, 0, 0, 1, 0, 0, 0]), list(itertools.product([0, 1], repeat=8))
    low = max((designated - wear(fixes)) / (sum(fixes) - 1) for fixes in schedules if sum(fixes) > 1)
    high = wear([0] * 8) - designated
    assert ranges.loc["repair", ["low", "high"]].to_numpy().ravel() == pytest.approx([low, high])


def test_closed_loop_policies_are_evaluated_and_give_the_tigers_rewards(lifetime):
    script, pomdp = Script(PAGES["how-to/closed-loop-policies"]), lifetime.window(ages=(50, 59))
    rates = pd.read_csv(ROOT / "models" / "breast_cancer" / "rates.csv", index_col="age").loc[["50-54", "55-59"]]

    def deaths(waits):
        """Screening from age 50, with `waits` epochs to the next screen after a normal and an abnormal result."""
        mass, total = np.zeros((max(waits), 3)), 0  # [epochs until the next screen; healthy, preclinical, clinical]
        mass[0] = pomdp.start[:3]
        for rate in rates.loc[rates.index.repeat(10)].itertuples():
            onset, death = (1 - (1 - yearly) ** 0.5 for yearly in (rate.incidence, rate.other_death))
            (healthy, preclinical, _), clinical = mass[0], mass[:, 2].sum()
            total += preclinical * rate.sensitivity * rate.mortality_preclinical + clinical * rate.mortality_clinical
            mass = np.vstack([mass[1:], np.zeros(3)])
            mass[waits[0] - 1] += [healthy * rate.specificity, preclinical * (1 - rate.sensitivity), 0]
            mass[waits[1] - 1] += [healthy * (1 - rate.specificity), 0, 0]
            mass = mass[:, :2] @ [[1 - onset - death, onset, 0], [0, 1 - rate.progression - death, rate.progression]]
        return total + mass.sum(axis=0) @ [0, rate.mortality_preclinical, rate.mortality_clinical]

    rule, controller = (item.value for item in script.objects if hasattr(item, "expected"))
    assert [rule, controller] == pytest.approx([deaths([4, 1]), deaths([2, 1])])

    def best_value(left, epochs, listening=-1, tiger=-100):
        """The tiger problem by recursion over every history. `left` is the belief that the tiger is on the left."""
        if epochs == 0:
            return 0
        heard_left = 0.85 * left + 0.15 * (1 - left)
        after = [(heard_left, 0.85 * left / heard_left), (1 - heard_left, 0.15 * left / (1 - heard_left))]
        listen = listening + 0.95 * sum(p * best_value(b, epochs - 1, listening, tiger) for p, b in after)
        risk = min(left, 1 - left)
        return max(listen, risk * tiger + (1 - risk) * 10 + 0.95 * best_value(0.5, epochs - 1, listening, tiger))

    def regret(**rewards):
        imputed = pi.load("tiger").with_values(rewards)
        return best_value(0.5, 5, **rewards) - pi.evaluate(imputed, script.names["best"]).value

    ranges = script.table_with("low").droplevel("ages")
    assert regret() == pytest.approx(0, abs=1e-9)
    assert regret(**ranges["value"]) == pytest.approx(0, abs=1e-6)
    assert ranges.loc["listening", "low"] <= -1 <= ranges.loc["listening", "high"]
    assert ranges.loc["tiger", "low"] <= -100 <= ranges.loc["tiger", "high"]


def test_sensitivity_summarises_its_draws_and_moves_one_factor(short, edited):
    found = Script(PAGES["how-to/sensitivity"]).names["found"]
    assert (len(found.draws), found.infeasible) == (10, [])
    for output, draws in found.draws.items():
        low, high = stats.t.interval(0.95, 9, draws.mean(), stats.sem(draws))
        expected = [draws.mean(), (high - low) / 2, (high - low) / 2 / draws.mean()]
        assert found.summary.loc[output, ["mean", "H", "D"]].tolist() == pytest.approx(expected)
        assert draws.nunique() == 10

    def imputed(pomdp):
        return pi.InverseProgram(pomdp, "uspstf-2009").solve(diagnose=False).rewards[PRECLINICAL].mean()

    faster = pi.load(edited("0.2604167", str(1.1 * 0.2604167), "rates.csv")).window(ages=(50, 52))
    assert found.summary.loc[(PRECLINICAL, "50-52"), "original"] == pytest.approx(imputed(short))
    assert found.tornado.loc[(PRECLINICAL, "50-52", "progression"), "up"] == pytest.approx(imputed(faster))


def test_sweeps_solves_every_schedule_at_every_belief_under_the_cap(short):
    results = Script(PAGES["how-to/sweeps"]).names["done"].results
    pairs = itertools.product(all_schedules(short), short.beliefs("grid"))
    assert sorted(zip(results["schedule"], results["belief"], strict=True)) == sorted(pairs)
    assert set(results["status"]) == {"optimal"}
    assert results[f"mean_{CLINICAL}"].max() == pytest.approx(0.5)
    for row in results.query("belief != 'NBC=1'").sample(10, random_state=0).itertuples():
        lp = ScreeningLP(short, row.schedule, row.belief)
        lp.at_most(lp.late.mean(axis=0), 0.5)
        assert row.objective == pytest.approx(lp.greatest_mean_gap())


# The examples


def test_the_custom_constraint_allows_four_changes(window):
    [result] = Script(EXAMPLES["custom_constraint"]).printed(pi.Result)
    assert_best_of_all_schedules(result, window)
    assert (result.rewards[PRECLINICAL].diff().abs() > 1e-7).sum() <= 4
    lp = ScreeningLP(window, extra=9)
    steps = lp.early[1:] - lp.early[:-1]
    lp.at_most(steps - lp.extra, 0)
    lp.at_most(-steps - lp.extra, 0)
    lp.at_most(lp.extra.sum(axis=0), 4)
    assert result.objective == pytest.approx(lp.greatest_mean_gap(integrality=lp.extra.sum(axis=0)))
    assert result.objective < 0.9 * MEAN_GAP  # so the constraint binds


def test_the_custom_objective_maximises_the_least_benefit(window):
    [result] = Script(EXAMPLES["custom_objective"]).printed(pi.Result)
    assert_best_of_all_schedules(result, window)
    lp = ScreeningLP(window, extra=21)
    lp.at_most(lp.extra[-1] - (lp.late - lp.early), 0)
    benefit = lp.maximum(lp.extra[-1])
    assert dict(result.stages)["least-benefit"] == pytest.approx(benefit)
    assert (result.rewards[CLINICAL] - result.rewards[PRECLINICAL]).min() == pytest.approx(benefit)
    lp.at_most(-lp.extra[-1], 1e-10 - benefit)
    assert result.objective == pytest.approx(lp.least_distance(), rel=1e-5)


def test_identification_gives_the_range_the_polygon_and_the_trace(window):
    script, lp = Script(EXAMPLES["identification"]), ScreeningLP(window)
    early, late = lp.early.mean(axis=0), lp.late.mean(axis=0)
    benefit = script.table_with("low").loc["benefit", ["low", "high"]]
    assert benefit.tolist() == pytest.approx(lp.range(late - early), abs=1e-7)

    vertices = script.table_with(PRECLINICAL)[MORTALITIES].to_numpy()
    for angle in np.linspace(0, 2 * np.pi, 8, endpoint=False):
        x, y = np.cos(angle), np.sin(angle)
        assert (vertices @ [x, y]).max() == pytest.approx(lp.maximum(x * early + y * late), abs=1e-7)

    # With no tolerance, every schedule ties at the reference's constant mortalities.
    [trace] = [text for text in script.printed(str) if "tolerance" in text]
    assert re.search(r"0\.00 +optimal .* 1023 +0\.200100 +0\.201421", trace)
    assert f"{ScreeningLP(window, tolerance=0.05).greatest_mean_gap():.6e}" in trace
    assert f"{MEAN_GAP:.6e}" in trace


def test_no_cost_of_a_mammogram_makes_biennial_screening_best(window):
    infeasible, relaxed = Script(EXAMPLES["infeasibility"]).printed(pi.Result)
    rows = gap_rows(window, "uspstf-2009", unknown=["mammogram"])
    regret = least_regret([rows], [1])
    assert regret > 1e-5
    assert (infeasible.status, relaxed.status) == ("infeasible", "optimal")
    assert relaxed.objective == pytest.approx(regret)
    assert [repair.amount for repair in infeasible.repairs] == [pytest.approx(regret, rel=1e-5)]

    # One rival of the conflict wins below some cost, and the other wins above a lower cost.
    rivals = [re.search(r"(N?S,)+N?S", member.name)[0] for member in infeasible.conflict]
    values = pi.coefficients(window, ["uspstf-2009", *rivals], unknown=["mammogram"]).to_frame().to_numpy().T
    fewer_screens, more_screens = sorted((values[1:] - values[0]).tolist())
    assert fewer_screens[0] < 0 < more_screens[0]
    assert -fewer_screens[1] / fewer_screens[0] < -more_screens[1] / more_screens[0]


def test_the_nonlinear_example_finds_the_best_start_state(three_state):
    """The objective is linear in the belief, so its optimum is at a vertex: one linear program for each state."""
    require_solver("scip")
    script = Script(EXAMPLES["nonlinear_start_belief"])
    constant = three_state.with_per(dict.fromkeys(three_state.term_names, "one"))
    by_state = {state: gap_rows(constant, "a2,a1,a2", state) for state in three_state.states}
    rows, optima = np.vstack(list(by_state.values())), {}
    for state, own in by_state.items():
        mean = own.mean(axis=0)
        optima[state] = mean[-1] - linprog(-mean[:-1], -rows[:, :-1], rows[:, -1], bounds=(0, 1)).fun
    best = max(optima, key=optima.get)
    [result] = script.printed(pi.Result)
    assert (result.status, result.objective) == ("optimal", pytest.approx(optima[best], rel=1e-6))
    assert script.printed(dict)[0][f"{best}=1"] == pytest.approx(1)


def test_every_installed_solver_finds_the_same_least_gap(window):
    script, least_gap = Script(EXAMPLES["solver_swap"]), ScreeningLP(window, extra=1).greatest_least_gap()
    results = script.printed(pi.Result)
    assert results
    assert len(results) + len(script.printed(pi.SolverError)) == 4
    for result in results:
        assert (result.status, result.objective) == ("optimal", pytest.approx(least_gap))


# Every page and example


def test_the_other_pages_and_examples_run():
    paths = [path for name, path in PAGES.items() if name not in CHECKED_PAGES]
    paths += [path for name, path in EXAMPLES.items() if name not in CHECKED_EXAMPLES]
    for path in paths:
        Script(path)


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    """As plain Markdown, with GitHub's anchors. The strict build checks them in the site."""
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
