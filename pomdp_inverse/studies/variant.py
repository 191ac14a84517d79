"""A user's variant, named by its file so that the command line and other processes can use it."""

import functools
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.files import read_text
from pomdp_inverse.inverse.program import InverseProgram


@dataclass(frozen=True)
class VariantFile:
    """A function (program) in a Python file. It carries the file's text, so workers need no copy."""

    path: str
    function: str
    source: str

    @classmethod
    def parse(cls, text: str) -> "VariantFile":
        path, colon, function = text.rpartition(":")
        if not colon or not function.isidentifier():
            raise InputError(f"Cannot read the variant {text!r}. Write FILE.py:FUNCTION.")
        return cls(path, function, read_text(Path(path)))

    def __call__(self, program: InverseProgram) -> None:
        with located(self.path):
            try:
                names = _run(self.source, self.path)
                if not callable(names.get(self.function)):
                    raise unknown_name("function", self.function, [n for n, value in names.items() if callable(value)])
                names[self.function](program)
            except InputError:
                raise
            except Exception as error:  # the user's code can fail in any way
                lines = [
                    frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path
                ]
                raise InputError(f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}") from None


@functools.cache
def _run(source: str, path: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": __name__, "__file__": path}
    exec(compile(source, path, "exec"), names)
    return names
