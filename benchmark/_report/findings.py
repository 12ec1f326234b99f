"""The report's first section: a verdict on each of the paper's findings, and on the user's own contrasts."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .claims import CLAIMS
from .document import Document, literal
from .figures import PAGE, TITLES
from .folders import FULL_LENGTH
from .latex import Table
from .statistics import FEWEST_SEEDS
from .verdicts import judge

_RULE = (
    "The difference is A − B, averaged over tasks, with Welch's 95% interval over seeds. A > B holds if the interval "
    "is above 0, and is contradicted if it is below. A ≈ B holds if it is within ±100 of return or ±0.1 of DF, and is "
    "contradicted if it is wholly outside. Anything else is open, and so are arms that never score or never differ. "
    "Outside DMC, A > B is judged task by task, and A ≈ B not at all. Intervals are uncorrected, so one in "
    "twenty misleads. The return over the run is the mean of all its evaluations, and so measures speed."
)
_ANSWERS = {"holds": "Yes", "contradicted": "No", "open": "Open"}
_LOOKS: dict[str, dict[str, Any]] = {
    "holds": {"color": "#009E73", "marker": "o"},
    "open": {"color": "0.45", "marker": "s"},
    "contradicted": {"color": "#D55E00", "marker": "X"},
}


def _bases(tested: pd.DataFrame) -> tuple[str, list[str]]:
    """The tasks, noise and length behind the verdicts: what all share, and the rest for each."""
    tasks = tested.env_ids.where(tested.tasks <= 2, tested.tasks.map("{:.0f} tasks".format))
    parts = pd.concat([tasks, tested.setting, tested.protocol], axis=1)
    same = parts.nunique() == 1
    own = [", ".join(filter(None, row)) for row in parts.loc[:, ~same].to_numpy()]
    return ", ".join(filter(None, parts.loc[:, same].iloc[0])), own


def _difference(row: Any) -> str:
    digits = 2 if row.measure.startswith("df") else 0
    return "{:+.{n}f} ({:+.{n}f} to {:+.{n}f})".format(row.difference, row.low, row.high, n=digits).replace("-", "−")


def _draw(axes: Axes, rows: pd.DataFrame, xlabel: str) -> None:
    for row in rows.itertuples():
        if row.margin:
            axes.barh(row.place, 2 * row.margin, 0.9, -row.margin, color="0.88")
        axes.errorbar(row.difference, row.place, xerr=row.high - row.difference, **_LOOKS[row.verdict])
    axes.axvline(0, color="0.2", linewidth=0.6)
    axes.grid(axis="y", color="0.95")
    axes.set(xlabel=xlabel, axisbelow=True, visible=not rows.empty)


def figure(tested: pd.DataFrame) -> Figure:
    """Every difference and its interval, against zero or its margin, under the name of its claim."""
    shared, bases = _bases(tested)
    names: list[str] = []
    line_of: dict[tuple, int] = {}  # a contrast's return and DF share a line
    headings, places = [], []
    for row, basis in zip(tested.itertuples(), bases, strict=True):
        if (row.claim,) not in line_of:
            line_of[(row.claim,)] = len(names)
            headings.append(len(names))
            names.append(row.claim)
        name = f"{row.a}  {row.relation}  {row.b}"
        if basis:
            name += f"; {basis}"
        if row.mixed:
            name += " †"
        if row.measure not in ("return", "df"):
            name += f"; {TITLES[row.measure]}"
        places.append(line_of.setdefault((row.claim, name), len(names)))
        if places[-1] == len(names):
            names.append(textwrap.fill(name, 64))
    lines = 1 + max(name.count("\n") for name in names)
    picture = Figure((PAGE, 0.9 + 0.125 * lines * len(names)), layout="constrained")
    left, right = picture.subplots(1, 2, sharey=True)
    tested = tested.assign(place=places)
    of_df = tested.measure.str.startswith("df")
    _draw(left, tested[~of_df], "difference in return, A − B")
    _draw(right, tested[of_df], "difference in DF, A − B")
    left.set(visible=True, ylim=(len(names) - 0.4, -0.6))
    left.set_yticks(range(len(names)), names)
    for index in headings:
        left.get_yticklabels()[index].set_fontweight("bold")
    for axes in (left, right):
        axes.tick_params(axis="y", length=0)
    handles = [Line2D([], [], **look) for look in _LOOKS.values()] + [Line2D([], [], color="0.88", linewidth=6)]
    picture.legend(handles, [*_LOOKS, "margin of ≈"], loc="outside lower center", ncols=4, frameon=False)
    picture.suptitle(shared, fontsize=7)
    return picture


def _untested(claim: str) -> str:
    study = next((each.study for each in CLAIMS if each.text == claim), None)
    if study is None:
        return f"- {literal(claim)}: needs {FEWEST_SEEDS} seeds of each, on one task, noise and length."
    if study.startswith("pixels"):
        study += " --background-dir TRAIN --eval-background-dir HELD_OUT"
    return f"- {claim}: `benchmark/sweep.sh {study}`"


def _table(tested: pd.DataFrame) -> Table:
    shared, bases = _bases(tested)
    header = ["claim", "A against B", "on", "difference (95% interval)", "verdict", "seeds"]
    rows = []
    for row in tested.itertuples():
        contrast = f"{row.a} {row.relation} {row.b}"
        verdict = f"{row.verdict}†" if row.mixed else row.verdict
        rows.append([row.claim, contrast, TITLES[row.measure], _difference(row), verdict, row.seeds])
    if any(bases):
        header.append("runs")
        rows = [[*row, basis] for row, basis in zip(rows, bases, strict=True)]
    notes = [f"All on {shared}.", _RULE] if shared else [_RULE]
    if mixed := sorted(set(tested.mixed) - {""}):
        notes.append(f"† These runs differ in the version of {', or of '.join(mixed)}, which may be the cause.")
    if (tested.steps < FULL_LENGTH).any():
        notes.append("On runs shorter than the paper's 2,050,000 steps, a verdict is not about final return.")
    return Table(header, rows, labels=3, notes=notes)


def findings(report: Document, runs: pd.DataFrame, contrasts: list[tuple[str, str]]) -> None:
    table = judge(runs, contrasts)
    report.csv("findings.csv", table)
    report.parts.append("## Findings")
    tested = table[table.verdict != "untested"]
    if not tested.empty:
        report.results_table("findings", _table(tested))
        report.picture("findings", figure(tested), "Each difference and its interval, against zero or the margin.")
    for row in table[~table.claim.isin([claim.text for claim in CLAIMS])].itertuples():
        outcome = f"Untested. It needs {FEWEST_SEEDS} seeds of each, on one task, noise and length."
        if row.verdict != "untested":
            basis = _bases(table.loc[[row.Index]])[0]
            if row.mixed:
                basis += f", across versions of {row.mixed}"
            outcome = f"{_ANSWERS[row.verdict]} for {TITLES[row.measure]}, {_difference(row)}, on {basis}"
        print(f"{row.claim} {outcome}")
    if untested := list(table.claim[table.verdict == "untested"]):
        report.parts.append(f"No task allows these, with {FEWEST_SEEDS} seeds from scratch in both arms. To test them:")
        report.parts.append("\n".join(map(_untested, untested)))
