"""The project installs from a wheel and from a git URL, and runs far from its checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **settings):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(tmp_path, route):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "tests", "docs"))
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if route == "wheel":
        call(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
            call(*git, *step)
        requirement = f"git+{source.as_uri()}"
    call(*pip, "install", *offline, "--target", target, requirement)
    shutil.rmtree(source)

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    where = "from pomdp_inverse.formats.catalog import locate; print(locate('breast_cancer'))"
    assert Path(call(sys.executable, "-c", where, **outside).strip()).is_relative_to(target)
    modules = {path.relative_to(ROOT) for path in (ROOT / "pomdp_inverse").rglob("*.py")}
    assert modules <= {path.relative_to(target) for path in target.rglob("*.py")}
    command = ["impute", "breast_cancer", "--schedule", "uspstf-2009", "--ages", "50-54", "--json"]
    result = json.loads(call(target / "bin" / "pomdp-inverse", *command, **outside))
    assert (result["status"], result["objective"]) == ("optimal", pytest.approx(0.0012149024, abs=5e-11))
