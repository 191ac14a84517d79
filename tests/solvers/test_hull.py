"""Pruning to the lower hull, against scipy's linprog; and how its kernel is loaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

from pomdp_inverse.solvers import compilation, hull
from pomdp_inverse.solvers.hull import OverBudget, TooMany, WorkLimit, lower_hull

REGIONS = ["box", "simplex"]


def with_the_kernel(work=np.inf):
    return WorkLimit(work, is_small=False)


def advantage(vectors, j, others, region):
    """The most by which vector j is less than all the `others`, anywhere in the region."""
    differences = vectors[others] - vectors[j]
    scale = np.abs(differences).max() or 1.0
    slopes, constants = (
        (differences[:, :-1], differences[:, -1]) if region == "box" else (differences, 0 * differences[:, 0])
    )
    d = slopes.shape[1]
    total = {"A_eq": [[1] * d + [0]], "b_eq": [1]} if region == "simplex" else {}
    rows, bounds = np.column_stack([-slopes / scale, np.ones(len(slopes))]), [(0, 1)] * d + [(None, None)]
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    w = linprog(-np.eye(d + 1)[-1], rows, constants / scale, bounds=bounds, options=options, **total).x[:d].clip(0, 1)
    return (slopes @ (w / w.sum() if total else w) + constants).min()  # at linprog's point, without its tolerances


def awkward(kind, seed, region):
    """Vectors of which many are on the hull: tangents to a bowl, and then whatever makes trouble."""
    rng, d = np.random.default_rng(seed), [2, 3, 5, 9][seed % 4]
    points = rng.dirichlet(np.ones(d), 24) if region == "simplex" else rng.random((24, d))
    slopes, constants = -2 * points, (points**2).sum(axis=1, keepdims=True) + 0.05 * rng.random((24, 1))
    vectors = slopes + constants if region == "simplex" else np.hstack([slopes, constants])
    some, others = vectors[rng.integers(24, size=(2, 16))]
    more = {
        "plain": vectors[:0],
        "duplicates": some,
        "collinear": some + rng.choice([0.25, 0.5, 0.75], (16, 1)) * (others - some),
        "nearly tied": some + 1e-11 * rng.normal(size=some.shape),
        "whole numbers": rng.integers(-2, 2, some.shape),
    }
    vectors = rng.permutation(np.vstack([vectors, more.get(kind, some + 1e-3)]))
    if kind == "whole numbers":
        vectors = np.round(3 * vectors)
    if kind == "mixed scales":
        vectors = vectors * 10.0 ** rng.integers(-9, 7, vectors.shape[1])
    if kind == "equal columns":
        vectors[:, ::2] = 7.0
    return vectors


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "kind", ["plain", "duplicates", "collinear", "nearly tied", "whole numbers", "mixed scales", "equal columns"]
)
def test_the_kernel_drops_what_linprog_finds_needless_and_nothing_else(kind, seed, region):
    vectors = awkward(kind, seed, region)
    size = np.ptp(vectors, axis=0).max()
    kept, loss = lower_hull(vectors, region, 1e-13 * size, with_the_kernel())
    assert 0 <= loss <= 1e-13 * size
    for j in range(len(vectors)):
        if j not in kept:
            assert advantage(vectors, j, kept, region) <= loss + 1e-15 * size
        elif len(kept) > 1:  # it touches the hull at least
            assert advantage(vectors, j, kept[kept != j], region) >= -1e-9 * size
    assert len(np.unique(vectors[kept], axis=0)) == len(kept)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("is_small", [False, True], ids=["kernel", "pairs"])
@pytest.mark.parametrize("slack", [1e-3, 0.03, 1])
def test_the_loss_is_true_under_any_slack(region, is_small, slack):
    vectors = awkward("collinear", 1, region)
    kept, loss = lower_hull(vectors, region, slack, WorkLimit(np.inf, is_small=is_small), settled=3)
    assert kept[:3].tolist() == [0, 1, 2] and loss <= slack
    lost = [advantage(vectors, j, kept, region) for j in range(len(vectors)) if j not in kept]
    assert max(lost, default=0) <= loss + 1e-14
    assert slack < 1 or max(lost) > 0


@pytest.mark.parametrize("region", REGIONS)
def test_stopping_and_going_on_changes_nothing(region, monkeypatch):
    vectors = np.random.default_rng(0).random((600, 8))
    whole = lower_hull(vectors, region, 1e-12, with_the_kernel())[0]
    monkeypatch.setattr(hull, "_WORK_AT_ONCE", 1)
    assert lower_hull(vectors, region, 1e-12, with_the_kernel())[0].tolist() == whole.tolist()
    assert len(lower_hull(vectors, region, 1e-12, with_the_kernel(), room=len(whole))[0]) == len(whole)
    with pytest.raises(TooMany):
        lower_hull(vectors, region, 1e-12, with_the_kernel(), room=len(whole) - 1)
    with pytest.raises(OverBudget):
        lower_hull(vectors, region, 1e-12, with_the_kernel(1e5))


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("shape", [(5, 1), (5, 3)])
def test_equal_vectors_leave_one(region, shape):
    assert len(lower_hull(np.ones(shape), region, 0, with_the_kernel())[0]) == 1


def run_python(code, **settings):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == 0, done.stderr
    return done


def test_the_readmes_command_and_a_small_search_do_not_load_numba():
    code = """
import sys
import pomdp_inverse as pi
from pomdp_inverse.cli.main import app
app("impute breast_cancer --schedule uspstf-2009 --ages 50-54".split(), standalone_mode=False)
print(pi.optimize(pi.load("breast_cancer").with_values({"mammogram": 0.0005})).status, "numba" in sys.modules)
"""
    assert run_python(code).stdout.endswith("optimal False\n")


SEARCH = """
import time
import numpy as np
from pomdp_inverse.solvers.hull import WorkLimit, OverBudget, lower_hull
def search(deadline=np.inf):
    vectors = np.array([[0, 4], [3, 3], [4, 0]], float)
    print(lower_hull(vectors, "simplex", 0, WorkLimit(1e9, deadline, is_small=False))[0])
"""


@pytest.fixture
def cache(tmp_path):
    """A cache folder with a copy of the compiled kernel."""
    filled = Path(compilation.kernel_by(np.inf, compilation.HULL_KERNEL).stats.cache_path)
    shutil.copytree(filled, tmp_path / filled.name)
    return tmp_path


def test_a_damaged_cache_is_mended_and_a_time_limit_does_not_wait_for_that(cache):
    for index in cache.rglob("*.nbi"):
        index.write_bytes(b"")
    late = """
import pomdp_inverse as pi
from pomdp_inverse.solvers import compilation, hull
hull.FEW = 0
try:
    search(time.monotonic() + 0.2)
except OverBudget:
    pi.optimize(pi.load("breast_cancer").with_values({"mammogram": 0.0005}), time_limit=0.1)
    print("still compiling:", compilation._compiler(compilation.HULL_KERNEL).poll() is None)
search()
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    first, second = (run_python(SEARCH + code, env=environment) for code in (late, "search()"))
    assert first.stdout == "still compiling: True\n[0 2]\n"
    assert first.stderr.count("Compiling") == 1 and (second.stdout, second.stderr) == ("[0 2]\n", "")


@pytest.mark.parametrize("damage", [b"", b"\0" * 100, b"\x80\x05 cut short"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_counts_as_no_cache(cache, monkeypatch, suffix, damage):
    monkeypatch.setattr(compilation, "_cache_folder", lambda: cache)
    assert compilation._from_cache.__wrapped__(compilation.HULL_KERNEL) is not None
    for path in cache.rglob(f"*.{suffix}"):
        path.write_bytes(damage)
    assert compilation._from_cache.__wrapped__(compilation.HULL_KERNEL) is None


def test_numba_never_tries_a_folder_that_takes_no_files(tmp_path):
    """On Windows its try would never end. A file in the folder's place stops even root."""
    (tmp_path / "cache").touch()
    tries = """
import sys
sys.addaudithook(lambda event, _: print("tried a temporary file") if event == "tempfile.mkstemp" else None)
search()
"""
    done = run_python(SEARCH + tries, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    assert done.stdout == "[0 2]\n" and "Set NUMBA_CACHE_DIR" in done.stderr


def test_with_numbas_compiler_switched_off_a_search_works_and_stops():
    large = """
search()
try:
    lower_hull(np.random.default_rng(0).random((5000, 20)), "simplex", 0, WorkLimit(np.inf, time.monotonic() + 0.1))
except OverBudget:
    print("stopped")
"""
    done = run_python(SEARCH + large, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert done.stdout == "[0 2]\nstopped\n" and "NUMBA_DISABLE_JIT" in done.stderr


@pytest.mark.parametrize("region", REGIONS)
def test_a_late_search_without_the_kernel_loses_no_more_than_it_says(monkeypatch, region):
    monkeypatch.setattr(compilation, "kernel_by", lambda *_: None)
    rng = np.random.default_rng(0)
    vectors = rng.random((400, 4))
    kept, loss = lower_hull(vectors, region, 0.2, with_the_kernel(), settled=2)
    points = rng.dirichlet(np.full(4, 0.3), 2000) if region == "simplex" else np.c_[rng.random((2000, 3)), [1] * 2000]
    values = vectors @ points.T
    assert 0 < (values[kept].min(axis=0) - values.min(axis=0)).max() <= loss <= 0.2
    assert kept[:2].tolist() == [0, 1] and len(kept) < 40
    with pytest.raises(TooMany):
        lower_hull(vectors, region, 0.2, with_the_kernel(), room=len(kept) - 1, settled=2)
