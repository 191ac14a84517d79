"""The `pomdp-inverse` program."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from pomdp_inverse.cli import decisions, forward, impute, learn, models, studies, validation
from pomdp_inverse.cli.flags import with_flags
from pomdp_inverse.cli.options import CommandWithChoices, with_groups
from pomdp_inverse.cli.streams import discard, emit, require_stdout, tell
from pomdp_inverse.errors import InputError, Interrupted

_COMMANDS: list[Callable[..., None]] = [
    impute.impute,
    studies.compare,
    decisions.recommend,
    decisions.sample,
    forward.evaluate,
    forward.optimize,
    studies.sweep,
    validation.sensitivity,
    validation.validate,
    validation.reproduce,
    learn.learn,
    models.models,
    models.new,
    models.check,
    models.convert,
]

app = typer.Typer(
    help="Find the rewards that make a recommended policy the best one in a POMDP.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in _COMMANDS:
    # Given explicitly, a summary is wrapped in the list of commands rather than cut short.
    app.command(cls=CommandWithChoices, short_help=(_command.__doc__ or "").splitlines()[0])(with_groups(_command))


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
        require_stdout()
        app(arguments, prog_name="pomdp-inverse", windows_expand_args=False)  # a * stands for names in a model
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        tell("Error: Out of memory. Use a shorter horizon, or fewer rivals, draws or jobs.")
        sys.exit(2)
    except (InputError, Interrupted) as error:
        from pomdp_inverse.report.text import plain

        tell(f"Error: {plain(with_flags(str(error)))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:  # from a library, as when Typer prints the help to a full disk
        discard(sys.stdout)
        tell(f"Error: {error}")
        sys.exit(2)
