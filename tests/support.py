"""Random models, and oracles that share no code with the package."""

import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import pomdp_inverse as pi

EXTENSIONS = Path(__file__).parents[1] / "docs" / "examples" / "extensions"
ORDERS = ["observe-then-move", "move-then-observe"]
PRECLINICAL, CLINICAL = "mortality_preclinical", "mortality_clinical"
BELIEF = "NBC=0.9,P=0.1"  # the belief of the reference values for ages 50-54


def skip_unless_in_ci(reason):
    """CI installs everything, so there a missing program is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def example(name):
    """One of the modules in docs/examples/extensions."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, EXTENSIONS / f"{name}.py")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def compile_latex(body):
    """Fail unless pdflatex sets `body` with no error and no missing character."""
    if shutil.which("pdflatex") is None:
        skip_unless_in_ci("pdflatex is not installed")
    with tempfile.TemporaryDirectory() as folder:
        preamble = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}"
        Path(folder, "p.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "p.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120)
        assert done.returncode == 0, done.stdout[-2000:]
        assert "Missing character" not in Path(folder, "p.log").read_text(errors="replace")


def without_progress(stderr):
    """What a command said, less the lines that it prints only on a slow machine or at a first run."""
    return re.sub(r"(?m)^(\[\d+ s\] |Compiling the search's kernel).*\n", "", stderr)


def require_solver(name):
    try:
        pi.Solver(name)
    except pi.SolverError as error:
        if "cplex" in name or "xpress" in name:  # CI does without these two
            pytest.skip(str(error))
        skip_unless_in_ci(str(error))
    return name


@dataclass
class RandomModel:
    """A POMDP with the raw arrays that it was built from."""

    pomdp: pi.POMDP
    transition: np.ndarray  # [t, a, z, s, s']
    observation: np.ndarray  # [t, a, s, z]
    order: str

    def joint(self, t, a):
        """P(z, s' | s), written out entry by entry."""
        n_states, n_signals = self.observation.shape[2:]
        joint = np.zeros((n_states, n_signals, n_states))
        for s, z, n in np.ndindex(joint.shape):
            seen_in = s if self.order == "observe-then-move" else n
            joint[s, z, n] = self.observation[t, a, seen_in, z] * self.transition[t, a, z, s, n]
        return joint

    def reward(self, pomdp, t):
        """[a, s, z] under `pomdp`'s known values."""
        running = (term for term in pomdp.terms if not term.terminal)
        return sum(term.pattern * np.broadcast_to(term.value, pomdp.horizon)[t] for term in running)

    def terminal(self, pomdp):
        return sum(term.pattern * term.value[-1] for term in pomdp.terms if term.terminal)

    def value(self, actions, pomdp=None, belief=None):
        """A schedule's value by plain backward induction over states."""
        pomdp = pomdp or self.pomdp
        to_go = self.terminal(pomdp)
        for t, a in reversed(list(enumerate(actions))):
            earned = self.reward(pomdp, t)[a][:, :, None] + pomdp.discount * to_go
            to_go = (self.joint(t, a) * earned).sum(axis=(1, 2))
        return float((pomdp.start if belief is None else belief) @ to_go)

    def values(self, pomdp=None, belief=None):
        schedules = itertools.product(range(len(self.pomdp.actions)), repeat=self.pomdp.horizon)
        return {actions: self.value(actions, pomdp, belief) for actions in schedules}

    def best(self, pomdp=None, belief=None):
        values = self.values(pomdp, belief)
        return (min if self.pomdp.sense == "minimize" else max)(values, key=values.get)

    def regret(self, actions, pomdp, belief=None):
        values = self.values(pomdp, belief)
        return max(self.pomdp.sign * (values[actions] - value) for value in values.values())

    def adaptive_value(self, pomdp=None, mass=None, t=0):
        """The optimum over closed-loop policies, by recursion over every history."""
        pomdp = pomdp or self.pomdp
        mass = pomdp.start if mass is None else mass
        if t == pomdp.horizon:
            return mass @ self.terminal(pomdp)
        options = []
        for a in range(len(pomdp.actions)):
            joint = mass[:, None, None] * self.joint(t, a)
            later = sum(self.adaptive_value(pomdp, after, t + 1) for after in joint.sum(axis=0))
            options.append((joint.sum(axis=2) * self.reward(pomdp, t)[a]).sum() + pomdp.discount * later)
        return pomdp.sign * min(pomdp.sign * option for option in options)

    def controller_value(self, nodes, node, mass=None, t=0):
        pomdp = self.pomdp
        mass = pomdp.start if mass is None else mass
        if t == pomdp.horizon:
            return mass @ self.terminal(pomdp)
        a, following = pomdp.actions.index(nodes[node][0]), nodes[node][1]
        joint = mass[:, None, None] * self.joint(t, a)
        branches = zip(pomdp.observations, joint.sum(axis=0), strict=True)
        later = sum(self.controller_value(nodes, following[z], after, t + 1) for z, after in branches)
        return (joint.sum(axis=2) * self.reward(pomdp, t)[a]).sum() + pomdp.discount * later

    def simulate(self, actions, people, rng):
        """Each simulated person's discounted total, drawing the events in the model's own order."""
        pomdp = self.pomdp

        def draw(rows):
            return (rng.random(people)[:, None] > rows.cumsum(axis=1)[:, :-1]).sum(axis=1)

        state, total = draw(np.tile(pomdp.start, (people, 1))), np.zeros(people)
        for t, a in enumerate(actions):
            if self.order == "observe-then-move":
                signal = draw(self.observation[t, a, state])
                following = draw(self.transition[t, a, signal, state])
            else:
                following = draw(self.transition[t, a, 0, state])
                signal = draw(self.observation[t, a, following])
            total += pomdp.discount**t * self.reward(pomdp, t)[a, state, signal]
            state = following
        return total + pomdp.discount**pomdp.horizon * self.terminal(pomdp)[state]

    def schedule(self, actions):
        return [self.pomdp.actions[a] for a in actions]


def random_model(seed, order=None, states=None, actions=None, horizon=4):
    rng = np.random.default_rng(seed)
    order = order or ORDERS[seed % 2]
    n_states, n_actions, n_signals = states or rng.integers(2, 5), actions or rng.integers(2, 4), rng.integers(2, 4)

    def rows(*shape):
        weights = rng.random(shape) ** 3 * (rng.random(shape) > 0.25)
        weights[..., 0] += 1e-3
        return weights / weights.sum(axis=-1, keepdims=True)

    transition = rows(horizon, n_actions, n_signals if order == ORDERS[0] else 1, n_states, n_states)
    observation = rows(horizon, n_actions, n_states, n_signals)
    shape = (n_actions, n_states, n_signals)
    terms = [
        pi.Term("each", rng.random(shape), rng.uniform(-1, 1, horizon), (-1, 1), per="epoch"),
        pi.Term("once", rng.normal(size=shape), rng.random(), (0, 1)),
        pi.Term("known", rng.random(shape), rng.random(horizon)),
        pi.Term("final", rng.random(n_states), rng.random(), terminal=True),
    ]
    pomdp = pi.POMDP.from_arrays(
        transition,
        observation,
        terms,
        horizon=horizon,
        order=order,
        start=rows(n_states),
        sense=["minimize", "maximize"][seed // 2 % 2],
        discount=[1.0, 0.9][seed // 4 % 2],
        idle_action="a0",
    )
    full = np.broadcast_to(transition, (horizon, n_actions, n_signals, n_states, n_states))
    return RandomModel(pomdp, full, observation, order)


def one_choice(features, bounds=(0, 1)):
    """One epoch and one state: action i costs features[i] . (x, y)."""
    n = len(features)
    terms = [pi.Term(name, np.array(features)[:, [k]], 0, bounds=bounds) for k, name in enumerate("xy")]
    return pi.POMDP.from_arrays(np.ones((n, 1, 1)), np.ones((n, 1, 1)), terms, horizon=1)


def surveillance(onset=0.02, horizon=6):
    """Watching for a cancer with a blood test or a biopsy: in dollars, maximised and discounted. All invented."""
    seen = np.zeros((3, 4, 3))  # [wait, test or biopsy; well, early, late or gone; nothing, high or found]
    seen[:, :, 0] = 1
    seen[1, :3] = [[0.88, 0.12, 0], [0.25, 0.75, 0], [0.1, 0.9, 0]]
    seen[2, 1:3] = [[0.2, 0, 0.8], [0.05, 0, 0.95]]
    moves = np.zeros((1, 3, 3, 4, 4))
    moves[:] = [[0.99 - onset, onset, 0, 0.01], [0, 0.84, 0.15, 0.01], [0, 0, 0.75, 0.25], [0, 0, 0, 1]]
    moves[0, :, 2, 1:3] = [[0.99, 0, 0, 0.01], [0.6, 0, 0, 0.4]]  # what is found is treated
    alive = np.array([1, 1, 1, 0])
    terms = [
        pi.Term("life", alive[None], 10_000),
        pi.Term("blood_test", -np.outer([0, 1, 0], alive), 50, (0, 2_000), unit="dollars"),
        pi.Term("biopsy", -np.outer([0, 0, 1], alive), 1_000, (0, 10_000), unit="dollars"),
        pi.Term("years_left", [12, 7, 3, 0], 10_000, terminal=True),
    ]
    return pi.POMDP.from_arrays(
        moves,
        seen,
        terms,
        horizon=horizon,
        order="observe-then-move",
        start=[0.96, 0.035, 0.005, 0],
        states=["well", "early", "late", "gone"],
        actions=["wait", "test", "biopsy"],
        observations=["nothing", "high", "found"],
        sense="maximize",
        discount=0.97,
        idle_action="wait",
    )


def render_in_chromium(page):
    """The page's DOM after headless Chromium has loaded it, with every host name unresolvable."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        skip_unless_in_ci("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *flags, f"--user-data-dir={profile}", "--dump-dom", page.resolve().as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
