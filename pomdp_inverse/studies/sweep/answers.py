"""A batch of solved programs, and its rows in the sweep's tables."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.formats.spreadsheet import as_text
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.unknowns import Key, Unknowns

KEY_COLUMNS = ["schedule", "belief", "ages"]
ERROR = "error"  # the status of a program whose solve raised one, and of one that is not solved yet


@dataclass(frozen=True, eq=False)
class Answers:
    """One entry per designated schedule. NaN stands for what a failed solve does not have."""

    status: list[str]
    message: list[str]
    summary: Floats  # [schedule, 4]: objective, regret, value and ties
    values: Floats  # [schedule, unknown]
    expected: Floats  # [schedule, term]

    @classmethod
    def blank(cls, size: int, unknowns: Unknowns) -> "Answers":
        widths = (4, len(unknowns), len(unknowns.pomdp.terms))
        return cls([ERROR] * size, [""] * size, *(np.full((size, width), np.nan) for width in widths))

    def fill(self, row: int, result: Result, unknowns: Unknowns) -> None:
        record = result.record
        self.status[row], self.message[row] = record.status, "" if record.status == "infeasible" else record.message
        self.summary[row] = np.array([record.objective, record.regret, record.value, record.ties], dtype=float)
        self.expected[row] = list(record.expected.values())
        if record.regret is not None:
            given = {**record.rewards, **{name: [value] for name, value in record.terminal_rewards.items()}}
            self.values[row] = np.array([given[name][epoch] for name, epoch in unknowns.keys], dtype=float)


def result_columns(unknowns: Unknowns) -> list[str]:
    return [
        *KEY_COLUMNS,
        *["status", "objective", "regret", "value", "ties"],
        *(f"mean_{name}" for name in unknowns.names),
        *(f"expected_{name}" for name in unknowns.pomdp.term_names),
        *["arithmetic", "message"],
    ]


def reward_columns(keys: Sequence[Key]) -> list[str]:
    return [*KEY_COLUMNS, *(as_text(f"{name}[{epoch}]") for name, epoch in keys)]


def table_rows(
    answers: Answers, labels: Sequence[Sequence[str]], unknowns: Unknowns, keys: Sequence[Key], arithmetic: str
) -> tuple[str, str]:
    """The batch's lines of results.csv and of rewards.csv, whose reward columns are `keys`."""
    shares = np.array(
        [[len(span) * (key[0] == name) for key, span in unknowns.spans.items()] for name in unknowns.names]
    )
    determined = ~np.isnan(answers.values)
    with np.errstate(invalid="ignore"):
        means = (np.nan_to_num(answers.values) @ shares.T) / (determined @ shares.T)
    wide = np.full((len(labels), len(keys)), np.nan)
    wide[:, [keys.index(key) for key in unknowns.keys]] = answers.values
    safe = [[as_text(label) for label in row] for row in labels]
    results = zip(
        safe,
        answers.status,
        _cells(np.hstack([answers.summary, means, answers.expected])),
        answers.message,
        strict=True,
    )
    return (
        lines([*key, status, *numbers, arithmetic, as_text(message)] for key, status, numbers, message in results),
        lines([*key, *numbers] for key, numbers in zip(safe, _cells(wide), strict=True)),
    )


def lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def parse_lines(text: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""))


def _cells(numbers: Floats) -> list[list[str]]:
    template = ",".join(["%.12g"] * numbers.shape[1])
    return [(template % tuple(row)).replace("nan", "").split(",") for row in (numbers + 0.0).tolist()]
