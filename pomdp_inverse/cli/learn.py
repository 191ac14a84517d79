"""The command `learn`."""

import functools
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli.inputs import load_window, numbers_by_name, texts_by_name
from pomdp_inverse.cli.options import Horizon, Json, Overwrite, Setting, option
from pomdp_inverse.cli.output import counter, show
from pomdp_inverse.errors import located, require_extra


@dataclass(frozen=True)
class GivenModel:
    """A model whose probabilities are kept. The other options are as in `impute`."""

    model: Annotated[
        list[str] | None, option("Estimate this model's unknown terms. Repeat GROUP=MODEL for several.", "MODEL")
    ] = None
    unknown: Annotated[str | None, option("With --model: the terms and parameters to estimate.", "TERM,...")] = None
    private: Annotated[str | None, option("With --model: those that each group has its own of.", "TERM,...")] = None
    per: Annotated[list[str] | None, option("With --model: one, group or epoch.", "TERM=KIND")] = None
    values: Annotated[list[str] | None, option("With --model: a parameter or a known term.", "NAME=VALUE", "--set")] = (
        None
    )
    scenario: Annotated[str | None, option("With --model: one of its scenarios.", "NAME")] = None
    ages: Annotated[str | None, option("With --model: whole years, inclusive.", "FROM-TO")] = None
    horizon: Horizon = None

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for `pi.learn`."""
        assert self.model
        if len(self.model) > 1 and not all("=" in text for text in self.model):
            raise InputError("Give one --model, or GROUP=MODEL for each group.")
        with located("--model"):
            paths = texts_by_name(self.model) if len(self.model) > 1 else {"": self.model[0]}
        with located("--per"):
            per = texts_by_name(self.per)
        setting = Setting("", self.ages, self.horizon, values=self.values, scenario=self.scenario)
        models = {group: load_window(replace(setting, model=path)) for group, path in paths.items()}
        return {
            "model": models,
            "unknown": self.unknown,
            "private": self.private,
            "values": numbers_by_name(self.values),
            "per": per,
        }


def _stated(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: dict[str, Any], fault: str) -> None:
    if stated := list(_stated(options)):
        raise InputError(f"--{'set' if stated[0] == 'values' else stated[0]} {fault}")


def learn(
    out: Annotated[Path, option("The folder for index.html, metrics.csv and model.toml.", "DIR")],
    given: GivenModel,
    records: Annotated[
        Path | None, typer.Argument(help="A table of visits, as CSV or xlsx.", show_default=False)
    ] = None,
    spec: Annotated[str | None, option("How to read it: a file, or nlst, aneur or cav.", "FILE")] = None,
    demo: Annotated[str | None, option("Simulate the records: lung or breast.", "NAME")] = None,
    people: Annotated[int | None, option("With --demo: how many to simulate; 5,000 by default.", "N")] = None,
    method: Annotated[
        str | None, option("Whose rewards go in model.toml: causal (default), petousis or petousis-scaled.", "NAME")
    ] = None,
    folds: Annotated[int | None, option("5 by default.", "N")] = None,
    bootstrap: Annotated[int | None, option("Refits for the intervals; 100 by default, 0 for none.", "N")] = None,
    ridge: Annotated[float | None, option("The causal method's penalty; 0.001 by default.", "X")] = None,
    normalisation: Annotated[str | None, option("For petousis: -1..1 (default), 0..1, range or none.", "NAME")] = None,
    step: Annotated[str | None, option("For petousis: adaptive (default) or fixed.", "RULE")] = None,
    recommendations: Annotated[
        Path | None, option("Also write each person's visits, beliefs and advice.", "FILE.csv")
    ] = None,
    seed: Annotated[int | None, option("0 by default.", "N")] = None,
    jobs: Annotated[int | None, option("How many processes to use.", "N")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """A process and its rewards, or a given model's unknown terms, from records of visits."""
    require_extra("matplotlib", "learn")
    if (records is None, spec is None) != (demo is not None,) * 2:
        raise InputError("Give either RECORDS with --spec, or --demo lung or --demo breast.")
    if demo is None:
        _refuse({"people": people}, "needs --demo.")
    settings = _stated({"folds": folds, "bootstrap": bootstrap, "ridge": ridge, "seed": seed, "jobs": jobs})
    settings |= _stated({"normalisation": normalisation, "step": step})
    if given.model:
        others = {"demo": demo, "method": method} | settings | {"folds": None, "seed": None}
        _refuse(others, "is for learning a whole process, and has no effect with --model.")
        settings |= given.arguments()
    else:
        _refuse(asdict(given), "needs --model.")
        settings["progress"] = counter("Fits")
    pi.files.note_input(records)
    pi.files.note_input(spec)
    made_up = pi.simulate_records(demo, **_stated({"people": people, "seed": seed})) if demo else None
    outputs: dict[str, Any] = {"recommendations": recommendations, "simulated": made_up, "overwrite": overwrite}
    pi.check_learned(out, method, **outputs)
    found: pi.Learned | pi.LearnedTerms = pi.learn(records or made_up, demo or spec or "", **settings)  # type: ignore[arg-type]
    is_solved = isinstance(found, pi.Learned) or bool(found.terms["value"].notna().any())
    write = functools.partial(pi.write_learned, found, out, method, **outputs)
    show(as_json, found.to_dict(), found.report, is_solved, write_others=write)
