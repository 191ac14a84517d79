import os

# Before NumPy loads: the test processes fill the cores already, and idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import require_solver, without_progress

import pomdp_inverse as pi
from pomdp_inverse.cli.main import main
from pomdp_inverse.formats.catalog import copy_model


@pytest.fixture(scope="session")
def lifetime():
    return pi.load("breast_cancer")


@pytest.fixture(scope="session")
def window(lifetime):
    return lifetime.window(ages=(50, 54))


@pytest.fixture(scope="session")
def short(lifetime):
    """Six epochs: the same model, quick enough for tests that solve many times."""
    return lifetime.window(ages=(50, 52))


@pytest.fixture(scope="session")
def three_state():
    return pi.load("three_state")


@pytest.fixture(scope="session")
def corpus():
    if "POMDP_INVERSE_CORPUS" not in os.environ:
        pytest.skip("POMDP_INVERSE_CORPUS is not set")
    return Path(os.environ["POMDP_INVERSE_CORPUS"])


@pytest.fixture(params=["highs", "glpk", "cbc", "scip"])
def solver(request):
    return require_solver(request.param)


@pytest.fixture
def edited(tmp_path):
    """A copy of breast_cancer with one piece of text replaced."""

    def edit(old, new, file="model.toml"):
        model = tmp_path / "mine" / "model.toml"
        if not model.exists():
            copy_model("breast_cancer", model.parent)
        text = (model.parent / file).read_text()
        assert old in text
        (model.parent / file).write_text(text.replace(old, new, 1), encoding="utf-8")
        return model

    return edit


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in a scratch folder. The first string is split at its spaces."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        return Run(stop.value.code, out, without_progress(err))

    return run_command


@pytest.fixture(scope="session")
def colorectal():
    return pi.load("colorectal")


@pytest.fixture(scope="session")
def colorectal_study(colorectal):
    return pi.compare(colorectal, list(colorectal.named_schedules))


@pytest.fixture
def model_from(tmp_path):
    """Load a model file's text, with any tables beside it. A table's name is its keyword and `.csv`."""

    def load(text, **tables):
        for name, content in tables.items():
            (tmp_path / f"{name}.csv").write_text(content, encoding="utf-8")
        (tmp_path / "m.toml").write_text(text, encoding="utf-8")
        return pi.load(tmp_path / "m.toml")

    return load
