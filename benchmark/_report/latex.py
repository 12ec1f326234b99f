"""A table as a booktabs `tabular`, in which names stay text."""

import re
from collections.abc import Collection
from typing import NamedTuple

_SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after \\ or a rule, these two would be read as its argument
    "*": "{*}",
    "σ": r"$\sigma$",
    "±": r"$\pm$",
    "−": "$-$",
    "†": r"\dag{}",
}
_ESCAPES = str.maketrans(_SYMBOLS | {character: "\\" + character for character in "&%$#_{}"})


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    best: Collection[tuple[int, int]] = ()  # the (row, column) of each bold cell
    labels: int = 1  # the first columns, which are aligned left
    summary: int = 0  # the last rows, which a rule sets apart
    source: str = ""  # a line below the table


def _escape(text: str) -> str:
    escaped = " ".join(text.split()).translate(_ESCAPES)
    return re.sub(r"-(?=-)", "-{}", escaped)  # or the two hyphens of a flag would become a dash


def _cell(text: str, bold: bool) -> str:
    value, sign, margin = text.partition(" ± ")
    value = rf"\textbf{{{_escape(value)}}}" if bold else _escape(value)
    return value + (rf" {{\scriptsize$\pm$ {_escape(margin)}}}" if sign else "")


def _heading(text: str) -> str:
    """What is in brackets goes on a second line, which keeps the columns narrow."""
    first, bracket, second = _escape(text).partition(" (")
    return rf"\shortstack[r]{{{first}\\({second}}}" if bracket else first


def tabular(table: Table) -> str:
    body = []
    for index, row in enumerate(table.rows):
        if index == len(table.rows) - table.summary:
            body.append(r"\midrule")
        body.append(" & ".join(_cell(text, (index, column) in table.best) for column, text in enumerate(row)) + r" \\")
    columns = len(table.header)
    source = [rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {_escape(table.source)}}}"] if table.source else []
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (columns - table.labels)}}}",
        r"\toprule",
        " & ".join(map(_heading, table.header)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        *source,
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
