"""Files as a release wrote them. Every later release must open them whole, so never regenerate these."""

import json
import shutil
from pathlib import Path

import pytest

import pomdp_inverse as pi
from pomdp_inverse.dissertation import experiments as dissertation

STORED = Path(__file__).with_name("format-1")
MORE_KEYS = Path(__file__).with_name("format-1-more-keys")  # from the release that added parameters and populations


def test_a_model_file():
    pumps = pi.load(STORED / "pumps.toml")
    assert pi.evaluate(pumps, "company").expected["burst"] == pytest.approx(0.432934, abs=5e-7)


def test_a_result():
    saved = json.loads((STORED / "result.json").read_text())
    opened = pi.Result.load(STORED / "result.json").to_dict()
    assert {key: opened[key] for key in saved} == saved


def test_a_policy():
    tiger = pi.load("tiger")
    assert pi.evaluate(tiger, pi.read_policy(STORED / "policy.json", tiger)).value == pytest.approx(2.7630961931)


def test_a_sweep_folder_is_read_and_recognised(lifetime, tmp_path):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    assert pi.sweep(lifetime, folder, ["50"]).statuses == pi.Sweep(STORED / "sweep").statuses == {"optimal": 4}


def test_a_model_file_with_rates_tables_and_policies():
    screen = pi.load(MORE_KEYS / "screen.toml")
    values = [pi.evaluate(screen, name).value for name in ("biennial", "recall", "risky")]
    assert values == pytest.approx([274835.5543683199, 274789.5608063509, 274799.02137311373], rel=1e-12)


def test_a_result_with_populations():
    saved, result = json.loads((MORE_KEYS / "result.json").read_text()), pi.Result.load(MORE_KEYS / "result.json")
    assert {key: result.to_dict()[key] for key in saved} == saved
    harsh = result.apply(pi.load(MORE_KEYS / "screen.toml").with_parameters(scenario="harsh"), "harsh")
    assert pi.evaluate(harsh, "biennial").value == pytest.approx(130017.18273567352, rel=1e-12)


def test_a_controller_fits_any_horizon():
    tiger = pi.load("tiger", horizon=9)
    assert pi.evaluate(tiger, pi.read_policy(MORE_KEYS / "controller.json", tiger)).value == pytest.approx(6.2129473928)


def test_a_sweep_of_a_model_with_rates_is_recognised(tmp_path):
    folder = shutil.copytree(MORE_KEYS / "sweep", tmp_path / "sweep")
    screen = pi.load(MORE_KEYS / "screen.toml", horizon=2)
    assert pi.sweep(screen, folder, objective="min-regret").statuses == {"optimal": 4}


def test_a_receipt_still_vouches_for_its_tables(run):
    shutil.copytree(MORE_KEYS / "tables", "tables")
    assert run("evaluate tiger --schedule never --out tables").code == 0
    assert sorted(path.name for path in Path("tables").glob("*.csv")) == [
        "event_bands.csv",
        "events.csv",
        "expected.csv",
        "trace.csv",
    ]


def test_a_learned_model():
    learned = pi.load(MORE_KEYS / "learned")
    assert pi.evaluate(learned, "never").trace.sum(axis=1).tolist() == pytest.approx([1] * (learned.horizon + 1))


def test_a_reproduction_resumes_with_its_finished_work(tmp_path, monkeypatch):
    folder = shutil.copytree(MORE_KEYS / "reproduction", tmp_path / "paper")
    key = ("policies", "exact", "50-54")
    monkeypatch.setattr(dissertation, "_tasks", lambda scope: {key: lambda: pytest.fail("it was computed again")})
    stored = json.loads((folder / "work" / "policies_exact_50-54.json").read_text())["answer"]
    assert dissertation.run_experiments(folder, quick=True).answers == {key: stored}
