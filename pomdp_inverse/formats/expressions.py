"""Arithmetic in a model file. It is parsed by a grammar and never run as code."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, unknown_name
from pomdp_inverse.process.arrays import Floats

MAX_LENGTH = 2_000
MAX_DEPTH = 50
NAME = r"[^\W\d]\w*"
_GRAMMAR = rf"""
?sum: product | sum "+" product -> add | sum _MINUS product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "+" signed | _MINUS signed -> negate
?power: atom | atom ("^" | "**") signed -> exponentiate
?atom: NUMBER -> number | NAME -> name | NAME "(" sum ("," sum)* ")" -> call | "(" sum ")"
_MINUS: "-" | "\u2212"
NAME: /{NAME}/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
%ignore /\s+/
"""


class Operation(NamedTuple):
    function: Callable[..., Any]
    spelling: str  # for messages, with {} for each argument

    @property
    def n_arguments(self) -> int:
        return self.spelling.count("{}")


_OPERATORS = {
    "add": Operation(operator.add, "{} + {}"),
    "subtract": Operation(operator.sub, "{} - {}"),
    "multiply": Operation(operator.mul, "{} * {}"),
    "divide": Operation(operator.truediv, "{} / {}"),
    "exponentiate": Operation(operator.pow, "({})^{}"),
    "negate": Operation(operator.neg, "-{}"),
}
FUNCTIONS = {
    "exp": Operation(np.exp, "exp({})"),
    "log": Operation(np.log, "log({})"),
    "min": Operation(np.minimum, "min({}, {})"),
    "max": Operation(np.maximum, "max({}, {})"),
}


@dataclass(frozen=True)
class Expression:
    """Numbers, names and operations in postfix order, so that evaluating needs no recursion."""

    steps: tuple[float | str | Operation, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def evaluate(self, value_of: Callable[[str], Floats], when: Callable[[int], str]) -> Floats:
        """Its value: one number, or one per epoch. `when` describes an epoch for an error message."""
        stack: list[Floats] = []
        for step in self.steps:
            if not isinstance(step, Operation):
                stack.append(value_of(step) if isinstance(step, str) else np.array([step]))
                continue
            arguments = [stack.pop() for _ in range(step.n_arguments)][::-1]
            if any(argument.dtype == object for argument in arguments):
                stack.append(_symbolically(step, arguments))
                continue
            with np.errstate(all="ignore"):
                result = step.function(*arguments)
            if not np.isfinite(result).all():
                epoch = int(np.isfinite(result).argmin())
                fault = step.spelling.format(*(f"{np.broadcast_to(x, len(result))[epoch]:g}" for x in arguments))
                raise InputError(f"{f'at {when(epoch)} ' if len(result) > 1 else ''}{fault} is not a finite number.")
            stack.append(result)
        return stack[0]


def _symbolically(step: Operation, arguments: list[Any]) -> Any:
    """The same step on Pyomo's expressions."""
    import pyomo.environ as pyo

    if step in (FUNCTIONS["min"], FUNCTIONS["max"]):
        raise InputError("A solver cannot take min or max of an unknown parameter. Use `profile`.")
    function = {FUNCTIONS["exp"]: pyo.exp, FUNCTIONS["log"]: pyo.log}.get(step, step.function)
    return np.frompyfunc(function, len(arguments), 1)(*arguments)


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The expression has {len(text):,} characters, past the limit of {MAX_LENGTH:,}.")
    if max(itertools.accumulate((c == "(") - (c == ")") for c in text), default=0) > MAX_DEPTH:
        raise LimitError(f"The expression's brackets are nested past the limit of {MAX_DEPTH:,}.")
    if re.fullmatch(NAME, text):  # so that a file without arithmetic need not wait for the parser
        return Expression((text,))
    from lark import UnexpectedInput

    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise InputError(f"Cannot read {quoted(text)}: {_fault(text, error)}") from None
    has_three = any(len(call.children) > 3 for call in tree.find_data("call"))
    if has_three and (ambiguous := re.search(r"\d+,\d+", text)):
        raise InputError(
            f"In {quoted(text)}, {ambiguous[0]} could be one number or two. Remove the comma, or add a space."
        )
    return Expression(tuple(reversed(list(_steps_backwards(tree)))))


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


@functools.cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, start="sum", parser="lalr")


def _steps_backwards(tree: Any) -> Iterator[float | str | Operation]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if node.data == "number":
            if not np.isfinite(number := float(node.children[0])):
                raise InputError(f"{quoted(node.children[0].value)} is too large a number.")
            yield number
        elif node.data == "name":
            yield str(node.children[0])
        elif node.data == "call":
            name, *arguments = node.children
            yield from _calls(str(name), len(arguments))
            waiting += arguments
        else:
            yield _OPERATORS[node.data]
            waiting += node.children


def _calls(name: str, n_arguments: int) -> list[Operation]:
    """`min` and `max` of several numbers are those of two, repeated."""
    if name not in FUNCTIONS:
        raise unknown_name("function", name, FUNCTIONS)
    takes_one = FUNCTIONS[name].n_arguments == 1
    if takes_one != (n_arguments == 1):
        raise InputError(f"{name} takes {'one number' if takes_one else 'two or more numbers'}, not {n_arguments}.")
    return [FUNCTIONS[name]] * max(n_arguments - 1, 1)


def _fault(text: str, error: Any) -> str:
    if getattr(error, "token", None) is not None and error.token.type == "$END":
        return "a bracket is never closed." if text.count("(") > text.count(")") else "it ends too soon."
    found = str(getattr(error, "token", None) or text[error.pos_in_stream])
    hints = {",": "Write 0.5 or 1000, without a comma.", "%": "Write 5% as 0.05."}
    advice = hints.get(found, "Use numbers, names, brackets, + - * / ^, exp, log, min and max.")
    return f"{quoted(found)} is out of place at character {error.pos_in_stream + 1}. {advice}"
