"""The dissertation's section 2.6, against its printed Tables 2.2 to 2.4."""

from importlib import resources

import numpy as np
import pandas as pd
import pytest

import pomdp_inverse as pi

DESIGNATED = "a2,a1,a2"


def printed(name, index=("term", "epoch")):
    return pd.read_csv(resources.files("pomdp_inverse.models") / "dissertation" / name, index_col=list(index))


def test_table_2_2(three_state):
    table = printed("table_2_2.csv")
    ours = pi.coefficients(three_state, arithmetic="buch-example").to_frame()
    assert ours.loc[table.index, table.columns].to_numpy() == pytest.approx(table.to_numpy(), abs=5.0001e-6)


def test_the_recursion_gives_table_2_2s_constants_but_not_its_coefficients(three_state):
    table = printed("table_2_2.csv")
    ours = pi.coefficients(three_state, arithmetic="buch-recursion").to_frame().loc[table.index, table.columns]
    assert ours.iloc[-1].tolist() == pytest.approx(table.iloc[-1].tolist(), abs=5e-6)
    assert (ours - table).abs().max(axis=None) > 0.1


def test_table_2_3(three_state):
    table = printed("table_2_3.csv").drop("RHS", level="term")
    ours = pi.coefficients(three_state, arithmetic="buch-example").to_frame()
    gaps = ours.sub(ours[DESIGNATED], axis=0).loc[table.index]
    rivals = table.columns[1:-1]
    assert gaps[rivals].to_numpy() == pytest.approx(table[rivals].to_numpy(), abs=5.0001e-6)
    assert gaps.sum(axis=1).tolist() == pytest.approx(table["objective"].tolist(), abs=5.0001e-6)
    rewards = pi.InverseProgram(three_state, DESIGNATED, arithmetic="buch-example").solve().rewards
    for (term, epoch), row in table.iterrows():
        if row["objective"]:
            assert rewards[term].iloc[epoch] == row["solution"]
        else:
            assert np.isnan(rewards[term].iloc[epoch])


def test_table_2_3s_right_hand_side_is_exact(three_state):
    table = printed("table_2_3.csv").loc["RHS"].iloc[0].dropna()
    constants = pi.coefficients(three_state).to_frame().iloc[-1]
    assert (constants - constants[DESIGNATED])[table.index].tolist() == pytest.approx(table.tolist(), abs=5e-6)


def test_table_2_4(three_state):
    table = printed("table_2_4.csv", ["term"])["solution"]
    rewards = pi.InverseProgram(three_state, DESIGNATED, arithmetic="buch-example", tolerance=0).solve().rewards
    determined = rewards.dropna(axis=1)
    assert set(rewards) - set(determined) == {"q_s1_z2_a1", "q_s3_z2_a1", "q_s3_z2_a2"}  # these never occur
    for _, epoch in determined.iterrows():
        assert epoch.tolist() == pytest.approx(table[epoch.index].tolist(), abs=5e-6)


def test_exact_coefficients_are_probabilities(three_state):
    by_epoch = pi.coefficients(three_state).to_frame().iloc[:-1].groupby("epoch").sum()
    assert by_epoch.to_numpy() == pytest.approx(np.ones((3, 8)))
    assert 7 * pi.InverseProgram(three_state, DESIGNATED).solve().objective == pytest.approx(12.01048, abs=5e-6)
