"""A table as a booktabs `tabular`, in which names stay text."""

import re
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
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
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "∞": r"$\infty$",
    "→": r"$\rightarrow$",
    "–": r"\textendash{}",
    "±": r"$\pm$",
    "−": "$-$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
_SYMBOLS |= {character: "\\" + character for character in "&%$#_{}"}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi"
_GREEK += " psi omega"
_SYMBOLS |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split(), strict=True)}
_SYMBOLS |= {letter: "$\\" + _SYMBOLS[letter.lower()][2:].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))
_SYMBOLS |= {"×": r"$\times$", "·": r"$\cdot$", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    best: Collection[tuple[int, int]] = ()  # the (row, column) of each bold cell
    labels: int = 1  # the first columns, which are aligned left
    summary: int = 0  # the last rows, which a rule sets apart
    notes: Sequence[str] = ()  # below the table, so that it can be read alone


def _spell(character: str) -> str:
    """In ASCII. What plain LaTeX has no sign for shows as its code point."""
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    plain = unicodedata.normalize("NFKD", character)
    base, rest = plain[0], plain[1:]
    kind = unicodedata.decomposition(character).partition(" ")[0]
    if kind in ("<super>", "<sub>"):
        return rf"\text{kind[1:-1]}script{{{_escape(plain)}}}"
    if rest in _ACCENTS and base.isascii():
        return f"\\{_ACCENTS[rest]}{{{base}}}"
    return _spell(base) if plain != character and not rest else f"(U+{ord(character):04X})"


def _escape(text: str) -> str:
    escaped = "".join(map(_spell, unicodedata.normalize("NFC", " ".join(text.split()))))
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
    width = sum(max(len(text) for text in column) for column in zip(table.header, *table.rows, strict=True))
    wrapped = textwrap.wrap(" ".join(table.notes), min(max(width, 60), 160), break_on_hyphens=False)
    notes = [rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {_escape(line)}}} \\" for line in wrapped]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (columns - table.labels)}}}",
        r"\toprule",
        " & ".join(map(_heading, table.header)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        *notes,
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
