"""The `pomdp-inverse` program."""

import dataclasses
import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli import inverse, learn, models, studies
from pomdp_inverse.cli.output import discard, emit, showing_progress, tell, with_flags
from pomdp_inverse.errors import Interrupted

_COMMANDS: dict[str, Sequence[Any]] = {
    "Ask what a policy implies": [studies.compare, inverse.impute, inverse.recommend, studies.sensitivity],
    "Start a model, and solve it forward": [
        models.models,
        models.new,
        models.check,
        models.evaluate,
        studies.calibrate,
        models.optimize,
        models.convert,
    ],
    "Learn from records": [learn.learn],
    "Study the method": [inverse.sample, studies.sweep, studies.validate, studies.reproduce],
}
# The headings of each command's help. Its everyday options, which are not listed here, come first.
_OPTIONS = {
    "The model, and where it starts": "ages horizon belief values scenario feature",
    "Output": "plot report out save export as_json overwrite",
    "What to decide": "for_model for_scenario for_set for_ages for_horizon for_belief",
    "Limits on the rewards": "bounds per tolerance fix ordered monotone max_change smooth normalize tie_terminal "
    "value_bounds no_order no_block variant",
    "How well the rewards must fit": "margin allowed_regret leeway ranges prior weight l1_penalty precision",
    "Several beliefs or populations": "combine belief_weights also private population",
    "Draws of uncertain parameters": "draws from_draws amount seed",
    "Solvers and workers": "time_limit solver solver_option route jobs scheduler",
    "As in Buch's dissertation": "arithmetic sampler",
}


class CommandWithChoices(TyperCommand):
    """A command whose help is grouped by task, and ends with what each objective and set of rivals says of itself."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, since only the last would count."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} is given more than once. Keep one.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": [], **{title: [] for title in _OPTIONS}}
        for parameter in self.get_params(ctx):
            titles = [title for title, names in _OPTIONS.items() if parameter.name in names.split()]
            title = "Arguments" if parameter.param_type_name == "argument" else next(iter(titles), "Options")
            sections[title].append(parameter.get_help_record(ctx))
        _write(formatter, sections)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if all(parameter.name != "rivals" for parameter in self.params):
            return
        sections: dict[str, Any] = {"Objectives": pi.objectives.BY_NAME, "Rivals": pi.rivals.BY_NAME}
        if all(parameter.name != "objective" for parameter in self.params):
            del sections["Objectives"]
        _write(formatter, {title: [(n, part.help) for n, part in parts.items()] for title, parts in sections.items()})


class CommandsByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {
            task: [(c.__name__, (c.__doc__ or "").splitlines()[0]) for c in commands]
            for task, commands in _COMMANDS.items()
        }
        _write(formatter, rows)


def _write(formatter: Any, sections: dict[str, list[Any]]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter of a command as its separate options."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        with showing_progress(), pi.files.guarding_inputs():
            command(**given)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


app = typer.Typer(
    help="Find the rewards that make a recommended policy the best one in a POMDP.",
    cls=CommandsByTask,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _commands in _COMMANDS.values():
    for _command in _commands:
        app.command(cls=CommandWithChoices)(with_groups(_command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        emit(f"pomdp-inverse {metadata.version('pomdp_inverse')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Options that come before any command."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when solved, 1 when infeasible, unbounded or unverified, 2 on an error, and 130 on Ctrl-C."""
    gc.set_threshold(100_000)  # imports and Pyomo models make many objects, and little garbage
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):  # BLAS reads them as NumPy and SciPy load
        os.environ.setdefault(name, "1")
    try:
        if sys.stdout is None:
            raise InputError("Cannot write to stdout: it is closed.")
        app(arguments, prog_name="pomdp-inverse", windows_expand_args=False)  # a * stands for names in a model
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        tell("Error: Out of memory. Use a shorter horizon, or fewer rivals, draws or jobs.")
        sys.exit(2)
    except (InputError, Interrupted) as error:
        tell(f"Error: {pi.report.harmless(with_flags(str(error)))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:  # from a library, as when Typer prints the help to a full disk
        discard(sys.stdout)
        tell(f"Error: {error}")
        sys.exit(2)
