"""The options that several commands share. Nothing heavy is imported until a command runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, **settings)


def _horizon(text: str) -> int | str:
    if text in ("infinite", "endless"):
        return text
    try:
        return int(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is neither a whole number nor infinite.") from None


Model = Annotated[
    str, typer.Argument(help="A bundled model's name, a model file or a .pomdp file.", show_default=False)
]
Policy = Annotated[
    str,
    option("A name, actions (S,NS,S), age rules (50-74/2), or a .pg or .json policy.", "S", "--schedule", "--policy"),
]
Json = Annotated[bool, option("Print JSON in place of tables.", None, "--json")]
Jobs = Annotated[int, option("How many processes to use.", "N")]
Scheduler = Annotated[str | None, option("Run on the Dask cluster at this address.", "ADDRESS")]
Rivals = Annotated[str | None, option("A family, one of the sets listed below, or policies with ; between.", "SET")]
TimeLimit = Annotated[float | None, option("After this, settle for bounds.", "SECONDS")]
Precision = Annotated[float | None, option("How much regret or optimality gap counts as none.", "X")]
FromDraws = Annotated[Path | None, option("Your own draws: a table with a column per parameter.", "FILE")]
Amount = Annotated[float | None, option("Vary whatever has no distribution by this share, such as 0.1.", "X")]
Seed = Annotated[int, option("0 by default.", "N")]
Overwrite = Annotated[
    bool, option("Replace files that this program did not write, or that were edited.", None, "--overwrite")
]
Plot = Annotated[Path | None, option("Draw the result, as .png, .svg or .pdf.", "FILE")]
Population = Annotated[str | None, option("Whose private terms to use.", "LABEL")]
Rewards = Annotated[Path | None, option("Use the rewards of a result saved by impute.", "FILE")]


Horizon = Annotated[Any, option("The first N epochs, or infinite. A .pomdp file needs it.", "N", parser=_horizon)]


@dataclass(frozen=True)
class Setting:
    """The model, and where in it to start."""

    model: Model
    ages: Annotated[str | None, option("Whole years, inclusive, such as 50-54.", "FROM-TO")] = None
    horizon: Horizon = None
    belief: Annotated[
        list[str] | None, option("NBC=0.9,P=0.1, or a named set such as grid. Repeat it for several.", "B")
    ] = None
    values: Annotated[list[str] | None, option("Set a parameter, or a term's known value.", "NAME=VALUE", "--set")] = (
        None
    )
    scenario: Annotated[
        str | None, option("One of the model's scenarios. impute and compare take several, or all.", "NAME")
    ] = None
    feature: Annotated[list[str] | None, option("Group a .pomdp file's rewards.", "NAME=ACTION@STATE+...")] = None
    arithmetic: Annotated[str, option("exact (default), buch-recursion or buch-example.", "NAME")] = "exact"


@dataclass(frozen=True)
class Program:
    """The inverse program."""

    objective: Annotated[
        str | None, option("One of those listed below. Several, with commas, make a lexicographic chain.", "NAME")
    ] = None
    unknown: Annotated[
        str | None, option("The terms or parameters to impute; the others keep their values.", "TERM,...")
    ] = None
    tolerance: Annotated[str | None, option("How far a reward may move within an age group.", "X|none")] = None
    margin: Annotated[float, option("How much worse every rival must be.", "X")] = 0.0
    allowed_regret: Annotated[float, option("How much better a rival may be.", "X")] = 0.0
    leeway: Annotated[float | None, option("The share by which ranges may exceed the least regret: 0.05.", "X")] = None
    no_order: Annotated[bool, option("Leave out the model's Ordered block.", None, "--no-order")] = False
    no_block: Annotated[list[str] | None, option("Leave out a block that the model declares.", "TYPE")] = None
    rivals: Rivals = None
    combine: Annotated[
        str | None, option("For several beliefs: joint (default; a sweep keeps them apart) or average.", "HOW")
    ] = None
    belief_weights: Annotated[str | None, option("One weight per belief.", "W,...")] = None
    bounds: Annotated[list[str] | None, option("A term's or a parameter's bounds.", "NAME=LOW:HIGH")] = None
    value_bounds: Annotated[str | None, option("Bounds on every policy's value.", "LOW:HIGH|none")] = None
    per: Annotated[list[str] | None, option("How many numbers a term has.", "TERM=one|group|epoch")] = None
    ordered: Annotated[list[str] | None, option("One term is at most another.", "LOWER,UPPER[,DISTANCE]")] = None
    monotone: Annotated[list[str] | None, option("A term's direction with age.", "TERM=increasing|decreasing")] = None
    max_change: Annotated[list[str] | None, option("The most a term changes per epoch.", "TERM=X")] = None
    smooth: Annotated[list[str] | None, option("Exponential smoothing of a term.", "TERM=ALPHA")] = None
    fix: Annotated[list[str] | None, option("Hold an unknown term at a value.", "TERM=X[@AGES]")] = None
    normalize: Annotated[float | None, option("The unknown terms' means add up to this.", "TOTAL")] = None
    tie_terminal: Annotated[
        bool, option("Terminal rewards equal the last epoch's imputed ones.", None, "--tie-terminal")
    ] = False
    prior: Annotated[
        list[str] | None, option("For the nearest objectives: a result, a model or a value.", "FILE|TERM=X")
    ] = None
    weight: Annotated[list[str] | None, option("For the nearest objectives; 0 leaves a term out.", "TERM=W")] = None
    l1_penalty: Annotated[float, option("A price on the rewards' absolute values.", "X")] = 0.0
    variant: Annotated[str | None, option("Your Python function that edits the program.", "FILE.py:NAME")] = None
    solver: Annotated[str, option("highs (default), glpk, cbc, scip or any Pyomo solver.", "NAME")] = "highs"
    solver_option: Annotated[list[str] | None, option("An option for the solver.", "NAME=VALUE")] = None
    time_limit: Annotated[float | None, option("For each program.", "SECONDS")] = None
    precision: Precision = None


@dataclass(frozen=True)
class Populations:
    """More processes in one program."""

    also: Annotated[
        list[str] | None, option("Another population, and its own policy. Repeat it for several.", "SCENARIO|MODEL=S")
    ] = None
    private: Annotated[str | None, option("Unknown terms that each population has its own of.", "TERM,...")] = None
    draws: Annotated[int | None, option("Designate the policy in so many draws of the model.", "N")] = None
    from_draws: FromDraws = None
    seed: Seed = 0

    @property
    def are_drawn(self) -> bool:
        return self.draws is not None or self.from_draws is not None


@dataclass(frozen=True)
class Files:
    """The options that ask for a report's picture, page and tables."""

    plot: Plot = None
    report: Annotated[Path | None, option("Write one self-contained page.", "FILE.html")] = None
    out: Annotated[Path | None, option("Write the tables: a .csv, .xlsx or .tex file, or a folder.", "PATH")] = None
    overwrite: Overwrite = False
