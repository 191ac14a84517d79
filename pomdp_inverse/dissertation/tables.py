"""Each table three ways: as printed, in the dissertation's arithmetic, and exact."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pomdp_inverse.dissertation.experiments import (
    EXACT,
    EXAMPLE,
    POLICIES,
    RECURSION,
    SENSITIVITY_AGES,
    TERMS,
    Reproduction,
    bundled,
    figure_4_1_mammograms,
    printed,
)
from pomdp_inverse.forward.counts import coefficients
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.report import Table
from pomdp_inverse.studies.sensitivity.result import summarise

COLUMNS = ["as printed", "dissertation's arithmetic", "exact"]
_DESIGNATED = "a2,a1,a2"
_PRINTED_ROUNDING = 5.0001e-6


def all_tables(run: Reproduction) -> list[Table]:
    return [*_chapter_2(run), _figure_4_1(), _table_4_7(run), _table_4_8(run), *_table_5_1(run), *_sensitivity(run)]


def overview(tables: list[Table]) -> Table:
    """For each table that has differences: how many numbers differ from the printed ones, and which the most."""
    rows = []
    for table in (table for table in tables if "difference" in table.frame):
        sizes = table.frame["difference"].dropna().abs()
        labels = table.frame.columns.drop([*COLUMNS, "difference"])
        rows.append(
            {
                "table": table.title.partition(":")[0],
                "numbers": len(sizes),
                "differing": int((sizes > _PRINTED_ROUNDING).sum()),
                "largest difference": float(sizes.max()),
                "where": ", ".join(str(table.frame.at[sizes.idxmax(), label]) for label in labels),
            }
        )
    return Table("differences", "The differences that remain", pd.DataFrame(rows), {"largest difference": ".2g"})


def _table(key: str, title: str, frame: pd.DataFrame, remark: str, compared: bool = True) -> Table:
    """`frame` has the COLUMNS, and is indexed by what each number is. If `compared`, it gains the differences."""
    if compared:
        frame = frame.assign(difference=(frame[COLUMNS[1]] - frame[COLUMNS[0]]).round(12))
    return Table(key, title, frame.reset_index(), {COLUMNS[0]: ".10g", "difference": ".2g"}, remark)


def _beside(given: pd.DataFrame, ours: list[pd.DataFrame], across: str = "quantity") -> pd.DataFrame:
    """Tables of one shape as three columns, with a row for each cell that is printed."""
    cells = [table.reindex_like(given).rename_axis(columns=across).stack() for table in (given, *ours)]
    return pd.concat(cells, axis=1, keys=COLUMNS).dropna(subset=COLUMNS[0])


def _chapter_2(run: Reproduction) -> Iterator[Table]:
    pomdp, arithmetics = bundled("three_state"), (EXAMPLE, EXACT)
    values = [coefficients(pomdp, arithmetic=arithmetic).to_frame() for arithmetic in arithmetics]
    given = printed("table_2_2").set_index(["term", "epoch"])
    title = "Table 2.2: each policy's value as coefficients of the rewards"
    remark = "The printed coefficients exceed 1, so they are not probabilities."
    yield _table("table_2_2", title, _beside(given, values, "policy"), remark)

    programs = []
    for arithmetic, table in zip(arithmetics, values, strict=True):
        gaps = table.sub(table[_DESIGNATED], axis=0).rename(index={"constant": "RHS"})
        rewards = InverseProgram(pomdp, _DESIGNATED, arithmetic=arithmetic).solve(diagnose=False).rewards
        solution = pd.Series({(term, t): value for term in rewards for t, value in enumerate(rewards[term])})
        programs.append(gaps.assign(objective=gaps.sum(axis=1), solution=solution))
    remark = (
        "The printed right-hand side (RHS) comes from the exact arithmetic, unlike the rest of the table. A blank is "
        "a reward that never occurs, which the text prints as 0."
    )
    given = printed("table_2_3").set_index(["term", "epoch"])
    yield _table(
        "table_2_3", "Table 2.3: the inverse program and its solution", _beside(given, programs, "column"), remark
    )

    constant = [
        InverseProgram(pomdp, _DESIGNATED, arithmetic=arithmetic, tolerance=0)
        .solve(diagnose=False)
        .rewards.iloc[0]
        .to_frame("solution")
        for arithmetic in arithmetics
    ]
    frame = _beside(printed("table_2_4").set_index("term"), constant).droplevel("quantity")
    remark = "A blank is a reward that never occurs, which the text prints as 1."
    yield _table("table_2_4", "Table 2.4: the solution with constant rewards", frame, remark)

    given = printed("table_2_5").set_index("horizon")
    times = [pd.DataFrame(run.answers["timings", a]["rows"], given.index, given.columns) for a in arithmetics]
    remark = (
        "Ours are measured on the machine that wrote this page. The whole program designates every schedule in turn."
    )
    yield _table("table_2_5", "Table 2.5: computing time in seconds", _beside(given, times), remark, compared=False)


def _figure_4_1() -> Table:
    row = [printed("figure_4_1")["mammograms"].iloc[0], *map(figure_4_1_mammograms, (RECURSION, EXACT))]
    frame = pd.DataFrame([row], pd.Index(["mammograms"], name="quantity"), COLUMNS)
    remark = "Computed with the rates that Figure 3.4 was drawn with, which are not Table 4.4's."
    return _table("figure_4_1", "Figure 4.1: expected mammograms of S, NS, S from age 70", frame, remark)


def _table_4_7(run: Reproduction) -> Table:
    given = printed("table_4_7").set_index(["ages", "policy"])

    def row(arithmetic: str, ages: str, policy: str) -> list[float]:
        found, number = run.answers["policies", arithmetic, ages], list(POLICIES).index(policy)
        return [found["mammograms"][number], *np.nanmean(found["rewards"][number], axis=1)]

    ours = [
        pd.DataFrame([row(a, *case) for case in given.index], given.index, given.columns) for a in (RECURSION, EXACT)
    ]
    remark = (
        "Means over the 37 beliefs and the ten epochs. The text's exact inputs cannot be recovered: its rewards come "
        "close, and its counts of mammograms do not."
    )
    return _table("table_4_7", "Table 4.7: imputed mortalities and expected mammograms", _beside(given, ours), remark)


def _table_4_8(run: Reproduction) -> Table:
    given = printed("table_4_8").set_index("ages")
    ours = [
        pd.DataFrame(
            {"tolerance": [max(p["tolerance"] for p in run.parts("tolerance", a, ages)) for ages in given.index]},
            given.index,
        )
        for a in (RECURSION, EXACT)
    ]
    unsolved = sum(part["unsolved"] for part in run.parts("tolerance"))
    remark = (
        f"The largest over all schedules and {len(run.tolerance_beliefs)} of the beliefs, never the surely "
        f"healthy one; programs left unsolved: {unsolved}. Exactly, some constant rewards make every schedule tie, so "
        "no tolerance is needed."
    )
    frame = _beside(given, ours).droplevel("quantity")
    return _table("table_4_8", "Table 4.8: the tolerance that makes every schedule feasible", frame, remark)


def _table_5_1(run: Reproduction) -> Iterator[Table]:
    given = printed("table_5_1").set_index(["ages", "policy", "belief"])
    ours = [pd.DataFrame(run.answers["round-trips", a]["rows"], given.index, given.columns) for a in (RECURSION, EXACT)]
    numbers = _beside(given.drop(columns="best"), [table.drop(columns="best") for table in ours])
    remark = (
        "The difference is what the best schedule gains under the imputed rewards. Ours are imputed at each row's own "
        "belief; most of the printed ones repeat Table 4.7's means over all beliefs."
    )
    yield _table("table_5_1", "Table 5.1: the round trip", numbers, remark)
    best = pd.concat([table["best"] for table in (given, *ours)], axis=1, keys=COLUMNS)
    remark = "Of the schedules that tie, the one with the fewest screens."
    yield _table(
        "table_5_1_schedules", "Table 5.1: the best schedule under those rewards", best, remark, compared=False
    )


def _sensitivity(run: Reproduction) -> Iterator[Table]:
    cases = [(ages, term) for ages in SENSITIVITY_AGES for term in range(len(TERMS))]
    for number, (ages, term) in enumerate(cases, 2):
        given, ours = printed(f"table_5_{number}").set_index("statistic"), []
        remark = (
            f"{run.draws} draws within 10%, each a mean over {len(run.beliefs)} of the beliefs. The middle "
            "column uses Algorithm 5.2.1, and the exact one the uniform sampler, which moves much further."
        )
        if ages == "40-44":
            given[["ACS", "USPSTF"]] = given[["USPSTF", "ACS"]].to_numpy()
            remark += " The text swaps its ACS and USPSTF columns, as Table 4.7 shows. They are swapped back here."
        for arithmetic in (RECURSION, EXACT):
            means = np.concatenate([part["means"] for part in run.parts("perturbed", arithmetic, ages)])[:, :, term]
            original = np.nanmean(run.answers["original", arithmetic, ages]["rewards"], axis=2)[:, term]
            ours.append(summarise(pd.DataFrame(means, columns=given.columns)).assign(original=original).T)
        frame = _beside(given.T.rename_axis("policy"), [table.T for table in ours], "statistic")
        yield _table(f"table_5_{number}", f"Table 5.{number}: sensitivity of {TERMS[term]} at {ages}", frame, remark)
