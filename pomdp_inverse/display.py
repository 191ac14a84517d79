"""How the library's objects print themselves, and show as tables in a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

_WIDTH = 120
_MOST_ROWS, _MOST_COLUMNS = 20, 20


@dataclass(frozen=True, eq=False)
class View:
    """Some sentences, tables by their titles, and notes. An empty table is left out."""

    sentences: Sequence[str]
    tables: Mapping[str, pd.DataFrame]
    notes: Sequence[str] = ()

    def text(self) -> str:
        parts = ["\n".join(map(_wrapped, self.sentences))]
        for title, table in self.tables.items():
            if not table.empty:
                text = table.to_string(**_layout(table))
                parts.append(f"{title}\n{text}" if title else text)
        parts.append("\n".join(_wrapped(f"Note: {note}") for note in self.notes))
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        parts = [f"<p>{escape(sentence)}</p>" for sentence in self.sentences]
        for title, table in self.tables.items():
            if not table.empty:
                parts.append(f"<p><b>{escape(title)}</b></p>" if title else "")
                parts.append(table.to_html(**_layout(table)))
        parts += [f"<p>Note: {escape(note)}</p>" for note in self.notes]
        # The classes keep notebooks from reading a name's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Displayed:
    """Gives `print` and notebooks the same content, from `_view`."""

    def _view(self) -> View:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


def _wrapped(sentence: str) -> str:
    return sentence if sentence.startswith("<") else textwrap.fill(sentence, _WIDTH, break_on_hyphens=False)


def _layout(table: pd.DataFrame) -> dict[str, Any]:
    is_cut = len(table) > _MOST_ROWS or len(table.columns) > _MOST_COLUMNS
    return {
        "max_rows": _MOST_ROWS,
        "max_cols": _MOST_COLUMNS,
        "show_dimensions": is_cut,
        "float_format": "{:.6g}".format,
    }
