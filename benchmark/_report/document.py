"""Writes report.md and the files beside it, and removes no file that a report did not write."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from . import latex

_MANIFEST = ".written"  # the names of the last report's files, one to a line


def literal(value: object) -> str:
    """A name, as Markdown that shows it literally."""
    return re.sub(r"([\\`*\[\]<>|&#!$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(value).split()))


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A leading apostrophe keeps a spreadsheet from reading a name as a formula."""
    return table.map(lambda x: "'" + x if isinstance(x, str) and re.match(r"\s*[=+@-]", x) else x)


def estimate(row: Any, measure: str) -> str:
    digits = 2 if measure.startswith("df") else 1
    mean, margin = row[measure], row[f"{measure}_ci95"]
    if pd.isna(mean):
        return ""
    return f"{mean:.{digits}f}" if pd.isna(margin) else f"{mean:.{digits}f} ± {margin:.{digits}f}"


def _file_name(title: str) -> str:
    """It depends on the title alone. Where spelling it for LaTeX could merge two titles, a hash keeps them apart."""
    spelt = re.sub(r"(?<=\d),(?=\d)|=", "", title.lower().replace("σ", "std"))
    spelt = re.sub(r"(?<=\d)\.(?=\d)", "p", re.sub(r" -(?=\d)", " minus", spelt))
    name = re.sub(r"[^a-z0-9]+", "-", spelt).strip("-")
    if len(name) > 120 or re.search(r"[^a-z0-9 ,:_-]", spelt):
        return f"{name[:120]}-{hashlib.sha256(title.encode()).hexdigest()[:8]}"
    return name


class Document:
    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.parts = ["# Report"]
        self.section = ""  # ends the names of the files that follow
        self.shared = ""  # says which flags the labels leave out
        self._written: set[str] = set()

    def _path(self, name: str) -> Path:
        self._written.add(name)
        return self.folder / name

    def say(self, text: str) -> None:
        self.parts.append(literal(text))

    def notice(self, text: str) -> None:
        print(text)
        self.parts.append(f"**{literal(text)}**")

    def table(self, header: list[str], rows: list[list[str]], best: Collection[tuple[int, int]] = ()) -> None:
        cells = [list(map(literal, row)) for row in rows]
        for row, column in best:
            cells[row][column] = f"**{cells[row][column]}**"
        lines = [list(map(literal, header)), ["---"] * len(header), *cells]
        self.parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))

    def results_table(self, title: str, table: latex.Table, shown: bool = True) -> None:
        name = _file_name(f"{title} {self.section}") + ".tex"
        self._path(name).write_text(latex.tabular(table._replace(notes=[*table.notes, self.shared])), encoding="utf-8")
        if shown:
            self.table(table.header, table.rows, table.best)
            if table.notes:
                self.parts.append(literal(" ".join(table.notes)))
        self.parts.append(f"For LaTeX: [{name}]({name})")

    def picture(self, title: str, figure: Figure, caption: str, shown: bool = True) -> None:
        name = _file_name(f"{title} {self.section}")
        figure.savefig(self._path(f"{name}.png"), dpi=150)
        figure.set_layout_engine("none")  # keep that layout, which is most of the work
        figure.savefig(self._path(f"{name}.pdf"), metadata={"CreationDate": None})
        if shown:
            self.parts += [f"![{literal(title)}]({name}.png)", f"{caption} [PDF]({name}.pdf)"]

    def csv(self, name: str, table: pd.DataFrame) -> None:
        as_text(table.convert_dtypes()).to_csv(self._path(name), index=False, encoding="utf-8-sig")

    def finish(self) -> Path:
        manifest = self.folder / _MANIFEST
        stale = set(manifest.read_text().split() if manifest.exists() else []) - self._written - {"report.md"}
        for path in self.folder.iterdir():
            if path.name in stale:
                path.unlink()
        report = self._path("report.md")
        report.write_text("\n\n".join(self.parts) + "\n", encoding="utf-8")
        manifest.write_text("\n".join(sorted(self._written)) + "\n")
        return report
