"""Buch's dissertation, reproduced: its tables three ways, and its figures two ways. Nothing else depends on this."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import plots
from pomdp_inverse.dissertation.experiments import (
    AGES,
    EXACT,
    MANIFEST,
    POLICIES,
    RECURSION,
    TERMS,
    Reproduction,
    bundled,
    figure_3_4_model,
    run_experiments,
    window,
)
from pomdp_inverse.dissertation.tables import all_tables, overview
from pomdp_inverse.files.outputs import Output, check_outputs, write_output
from pomdp_inverse.files.text import PathLike, encoded
from pomdp_inverse.forward.schedules import all_schedules, as_schedule
from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.plots.style import axes, colour, legend_below, marker
from pomdp_inverse.report import Paragraphs, Picture, Report, Section, rendering
from pomdp_inverse.studies.comparison.run import compare
from pomdp_inverse.studies.sensitivity.run import sensitivity
from pomdp_inverse.studies.validation import policy_map
from pomdp_inverse.workers import Progress, in_order, workers

_ARITHMETICS = (RECURSION, EXACT)
_MAP_BELIEFS = ("NBC=0.8,P=0.2", "NBC=0.6,P=0.2,C=0.2", "NBC=0.3,P=0.7")


def reproduce(
    out: PathLike, quick: bool = False, jobs: int = 1, progress: Progress | None = None, overwrite: bool = False
) -> Report:
    """Write index.html, the tables and the figures of Buch's dissertation. Running it again resumes.

    Args:
        out: A folder that is new, or empty, or holds an earlier run.
        quick: Whether to use fewer beliefs and draws, and finish in under a minute.
        jobs: How many processes to use.
        progress: Called with (experiments done, experiments in all).
        overwrite: Whether to replace files that pomdp-inverse did not write, or that were edited since.

    Returns:
        A summary, with the table `differences` of those that remain.

    Raises:
        InputError: The folder holds something else, or one of its files was edited, and `overwrite` is not set.
    """
    folder = Path(out)
    page = folder / "index.html"
    output = Output(folder, is_folder=True, unnamed=(page,), manifest=MANIFEST, overwrite=overwrite)
    check_outputs(output)
    run = run_experiments(folder, quick, jobs, progress, overwrite)
    tables, pictures = all_tables(run), list(_pictures(run))
    with workers(jobs) as pool:
        drawn = in_order(rendering.image, (picture.panels for picture in pictures), pool)
        images = {picture.key: image for picture, image in zip(pictures, drawn, strict=True)}
    introduction = [
        "The source is K.-H. Buch, A POMDP Approach for Imputing Rewards to Time-Dependent Breast Cancer Screening "
        "Policies. Each table gives its printed numbers, the same recomputed with its own arithmetic, and the exact "
        "expectation. The difference is recomputed minus printed.",
        "Its arithmetic is buch-example in chapter 2 and buch-recursion after it. Chapters 4 and 5 use breast_cancer "
        "with Table 4.8's tolerances and no Ordered block. There, ACS screens at every other epoch of a window, and "
        "USPSTF at its epochs 0, 4 and 8.",
    ]
    if quick:
        introduction.append(
            "This is a quick run. Table 4.8, Tables 5.2 to 5.5 and Figures 4.2 to 4.9 use one belief, and the "
            "sensitivity tables few draws, so they differ from the text by more than in a full run."
        )
    front: list[Section] = [Paragraphs(introduction), overview(tables)]
    document = Report("Buch's dissertation, reproduced", [*front, *tables, *pictures])
    files = {folder / "figures" / f"{key}.png": image for key, image in images.items()}
    files |= rendering.csv_files(document._tables, folder / "tables")
    write_output(output, files | {page: encoded(rendering.page(document, images))})
    return Report(f"Wrote {page}", front)


def _pictures(run: Reproduction) -> Iterator[Picture]:
    """Each panel solves what it needs as it is drawn, so that the workers share that work too."""
    beliefs = f"Each point is a schedule, averaged over {len(run.beliefs)} of the beliefs."
    yield Picture("figure_3_4", "Figure 3.4: the belief tree of S, NS, S from age 70", [_tree])
    for number, ages in enumerate(AGES, 2):
        panels = [partial(_tradeoff, run.answers["schedules", a, ages], ages, a, list(TERMS)) for a in _ARITHMETICS]
        yield Picture(
            f"figure_4_{number}", f"Figure 4.{number}: imputed rewards against mammograms at {ages}", panels, beliefs
        )
    for number, groups in ((8, AGES[:3]), (9, AGES[3:])):
        panels = [
            partial(_tradeoff, run.answers["schedules", a, ages], ages, a, ["value"])
            for ages in groups
            for a in _ARITHMETICS
        ]
        yield Picture(f"figure_4_{number}", f"Figure 4.{number}: value against mammograms", panels, beliefs)
    by_age = {a: {ages: run.answers["policies", a, ages]["rewards"][-1] for ages in AGES} for a in _ARITHMETICS}
    panels = [partial(_by_epoch, by_age[a], term, a) for term in range(len(TERMS)) for a in _ARITHMETICS]
    yield Picture("figure_4_10", f"Figure 4.10: rewards by epoch under {POLICIES['Figure 4.10']}", panels)
    maps = [(ages, belief) for ages in ("50-54", "75-79") for belief in _MAP_BELIEFS]
    for number, (ages, belief) in enumerate(maps, 1):
        panels = [partial(_map, ages, belief, a) for a in _ARITHMETICS]
        yield Picture(f"figure_5_{number}", f"Figure 5.{number}: the best schedule at {ages} from {belief}", panels)
    panels = [partial(_identified, 0), partial(_identified, 1)]
    yield Picture("identified", "Beyond the text: what USPSTF identifies at 50-54", panels)
    caveat = bundled("breast_cancer").presentation.caveat
    yield Picture("frontier", "Beyond the text: the guidelines over a whole lifetime", [_frontier], caveat)
    yield Picture("tornado", "Beyond the text: what moves the cost of a mammogram that USPSTF implies", [_tornado])


def _tree(ax: Any) -> None:
    plots.belief_tree(BeliefTree(figure_3_4_model(), "S,NS,S"), ax)


def _tradeoff(found: dict[str, Any], ages: str, arithmetic: str, columns: list[str], ax: Any) -> None:
    pomdp = window(ages)
    table = pd.DataFrame(np.nanmean(found["rewards"], axis=2), columns=list(TERMS)).assign(
        schedule=[str(as_schedule(pomdp, row)) for row in all_schedules(pomdp)],
        value=found["value"],
        expected_mammogram=found["mammograms"],
    )
    marked = {name: POLICIES[name] for name in ("ACS", "USPSTF")}
    plots.tradeoff(table, "expected_mammogram", columns, marked, ax, unit="deaths").set_title(
        f"Ages {ages}, {arithmetic}", loc="left"
    )


def _by_epoch(by_age: dict[str, Any], term: int, arithmetic: str, ax: Any) -> None:
    axes(ax, "epoch of the window; grey lines mark the screens", f"{TERMS[term]} (deaths)", arithmetic)
    for epoch in np.flatnonzero(np.array(POLICIES["Figure 4.10"].split(",")) == "S"):
        ax.axvline(epoch, color="#dddddd", linewidth=4, zorder=0)
    for number, (ages, rewards) in enumerate(by_age.items()):
        ax.plot(rewards[term], color=colour(number), marker=marker(number), markersize=4, label=ages)
    legend_below(ax, columns=6)


def _map(ages: str, belief: str, arithmetic: str, ax: Any) -> None:
    plots.policy_map(policy_map(window(ages), TERMS, belief, arithmetic=arithmetic), ax)


def _identified(panel: int, ax: Any) -> None:
    program = InverseProgram(window("50-54"), "uspstf-2009")
    result = program.solve(ranges="none")
    if panel:
        plots.feasible_set(program.polygon(*TERMS), result, ax)
    else:
        plots.rewards(result, program.ranges(), ax)


def _frontier(ax: Any) -> None:
    plots.frontier(compare(bundled("breast_cancer")), ax)


def _tornado(ax: Any) -> None:
    model = bundled("breast_cancer")
    found = sensitivity(model, "uspstf-2009", unknown="mammogram", objective=MinRegret(), draws=2, ranges="none")
    plots.tornado(found, ax=ax)
