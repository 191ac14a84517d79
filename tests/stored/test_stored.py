"""Files as a release wrote them. Every later release must open them whole, so never regenerate these."""

import json
import shutil
from pathlib import Path

import pytest

import pomdp_inverse as pi

STORED = Path(__file__).with_name("format-1")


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
