"""The report's figures, at a column's or a page's width.

A method keeps its colour and its marker throughout, and its variants differ in line style.
"""

import itertools
import logging
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from _shared import colour, marker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .results import half_width

COLUMN, PAGE = 3.3, 6.8  # inches
matplotlib.rcParams |= {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
matplotlib.rcParams |= {"pdf.fonttype": 42, "font.size": 7, "axes.titlesize": 7}  # 42 is TrueType
matplotlib.rcParams |= {"lines.linewidth": 1, "lines.markersize": 4, "lines.markeredgewidth": 0, "axes.linewidth": 0.6}
logging.getLogger("fontTools").setLevel(logging.WARNING)  # dm_control's logging would show its every step
_DASHES = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (9, 2)), (0, (1, 3)), (0, (3, 4))]
_RAW: dict[str, Any] = {"color": "0.5", "linestyle": (0, (1, 1)), "linewidth": 1.4}
TITLES = {
    "return": "return",
    "return_over_run": "return over the run",
    "df": "DF",
    "return_ood": "OOD return",
    "df_ood": "OOD DF",
    "gap": "ID − OOD return",
    "df_isolated": "isolated DF",
    "df_ood_isolated": "isolated OOD DF",
    "df_raw": "raw DF",
    "df_ood_raw": "raw OOD DF",
    "paper": "paper's return",
}


def add_legend(figure: Figure, table: pd.DataFrame, raw: bool = False) -> dict[str, dict[str, Any]]:
    """Returns each agent's line style."""
    styles: dict[str, dict[str, Any]] = {}
    for method, agents in table.groupby("method", sort=False).agent.unique().items():
        for agent, dashes in zip(agents, itertools.cycle(_DASHES)):
            styles[agent] = {"color": colour(str(method)), "marker": marker(str(method)), "linestyle": dashes}
    entries = styles | ({"raw observation": _RAW} if raw else {})
    names = [textwrap.fill(name, int(figure.get_figwidth() * 14)) for name in entries]
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.055 * max(map(len, entries)))))
    handles = [Line2D([], [], **style) for style in entries.values()]
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
    lines = sum(1 + name.count("\n") for name in names)
    figure.set_figheight(figure.get_figheight() + 0.16 * math.ceil(lines / columns))
    return styles


def _within_df(limits: tuple[float, float], measure: str) -> tuple[float, float]:
    """An interval may run past what DF can be, but its axis does not."""
    return (max(limits[0], -1), min(limits[1], 1)) if measure.startswith("df") else limits


def _staggered(index: int, count: int, points: int) -> Any:
    """A few markers to a line, each line's at other places."""
    stride = max(1, points // 4)
    return (index * stride // count, stride)


def _seeds(curves: list[dict], measure: str) -> tuple[list, np.ndarray]:
    steps = sorted(set.intersection(*(set(curve["step"]) for curve in curves)))
    return steps, np.array([np.interp(steps, curve["step"], curve[measure]) for curve in curves])


def draw_curves(axes: Axes, runs: pd.DataFrame, measure: str, styles: dict[str, Any], bands: bool = True) -> None:
    """Each agent's mean against steps, with its interval over seeds. Under a DF, the raw observation's too."""
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
    for index, (agent, seeds) in enumerate(runs[runs[measure].notna()].groupby("agent").curve):
        style = styles[str(agent)]
        steps, values = _seeds(list(seeds), measure)
        mean = values.mean(axis=0)
        axes.plot(steps, mean, markevery=_staggered(index, len(styles), len(steps)), **style)
        if bands and len(values) > 1:
            margin = half_width(values.std(axis=0, ddof=1), len(values))
            axes.fill_between(steps, mean - margin, mean + margin, color=style["color"], alpha=0.12, lw=0)
    baseline = measure.removesuffix("_isolated") + "_raw"
    if baseline in runs and runs[baseline].notna().any():
        steps, values = _seeds(list(runs.curve[runs[baseline].notna()]), baseline)
        axes.plot(steps, pd.DataFrame(values).mean(), **_RAW)
    axes.set_ylim(*_within_df(axes.get_ylim(), measure), auto=None)


def curves(runs: pd.DataFrame, cells: pd.DataFrame, measures: list[str]) -> Figure:
    """A panel for each task and measure of one setting."""
    panels = list(itertools.product(cells.env_id.unique(), measures))
    columns = min(len(panels), len(measures) * max(1, 4 // len(measures)))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((PAGE if columns > 1 else COLUMN, 2.2 if rows == 1 else 1.45 * rows), layout="constrained")
    has_raw = runs.df_raw.notna().any() and any(measure.startswith("df") for measure in measures)
    styles = add_legend(figure, cells, bool(has_raw))
    for index, (task, measure) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, title=task)
        axes.set_xlabel("step" if index + columns >= len(panels) else "")
        axes.set_ylabel(TITLES[measure] if len(measures) > 1 or index % columns == 0 else "")
        draw_curves(axes, runs[runs.env_id == task], measure, styles)
    return figure


def lines(results: dict[str, pd.DataFrame], x: str) -> Figure:
    """A panel per measure: each agent's mean against the noise's level or dimension."""
    figure = Figure((PAGE if len(results) > 1 else COLUMN, 2.2), layout="constrained")
    styles = add_legend(figure, pd.concat(results.values()))
    for axes, (measure, table) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for index, (agent, points) in enumerate(table.sort_values(x).groupby("agent")):
            nudge = (table[x].max() / table[x].min()) ** (0.008 * (index - (len(styles) - 1) / 2))  # parts the bars
            axes.errorbar(points[x] * nudge, points["mean"], points.ci95, elinewidth=0.5, **styles[agent])
        axes.set(xscale="log", ylabel=TITLES[measure], ylim=_within_df(axes.get_ylim(), measure))
        axes.set_xlabel("noise level σ" if x == "noise_std" else "noise dimension m")
        ticks = sorted(table[x].unique())
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    return figure


def _draw_bars(axes: Axes, agents: list[str], shown: pd.DataFrame, mean: str, margin: str) -> None:
    """A bar for each of `agents` that `shown` has. Published ones are hollow."""
    for _, row in shown.iterrows():
        edge = colour(row.method)
        fill = "white" if row.get("published") else edge
        line = {"ecolor": "0.45", "elinewidth": 0.7}
        axes.barh(agents.index(row.agent), row[mean], 0.7, xerr=row[margin], color=fill, edgecolor=edge, error_kw=line)
    if shown.empty:
        axes.text(0.5, 0.5, "not measured", ha="center", color="0.5", transform=axes.transAxes)
    axes.set_yticks(range(len(agents)), [textwrap.fill(agent, 40) for agent in agents])
    axes.set_ylim(len(agents) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))


def _bars_height(agents: list[str]) -> float:
    return 0.5 + 0.125 * len(agents) * math.ceil(max(map(len, agents)) / 40)


def bars(results: dict[str, pd.DataFrame]) -> Figure:
    """A row of panels per measure, a column per setting, and a bar per agent."""
    everything = pd.concat(results.values())
    settings, agents = list(everything.setting.unique()), list(everything.agent.unique())
    figure = Figure((PAGE, len(results) * (0.2 + _bars_height(agents))), layout="constrained")
    grid = figure.subplots(len(results), len(settings), squeeze=False, sharex="row", sharey=True)
    for row, (measure, table) in zip(grid, results.items(), strict=True):
        for axes, setting in zip(row, settings, strict=True):
            _draw_bars(axes, agents, table[table.setting == setting], "mean", "ci95")
            axes.set(title=textwrap.fill(setting, max(12, 80 // len(settings))), xlabel=TITLES[measure])
        row[0].set_xlim(_within_df(row[0].get_xlim(), measure))
    return figure


def task_bars(cells: pd.DataFrame, warning: str = "") -> Figure:
    """A panel of returns per task, and a bar per agent."""
    names, agents = list(cells.env_id.unique()), list(cells.agent.unique())
    columns = min(4, len(names))
    rows = math.ceil(len(names) / columns)
    figure = Figure((PAGE if columns > 1 else COLUMN, 0.2 + rows * _bars_height(agents)), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharey=True).flatten()
    for index, (axes, task) in enumerate(zip(grid, names, strict=False)):
        _draw_bars(axes, agents, cells[cells.env_id == task], "return", "return_ci95")
        axes.set(title=task, xlim=(0, 1050), xlabel="return" if index + columns >= len(names) else "")
    for axes in grid[len(names) :]:
        axes.remove()
    if warning:
        figure.suptitle(textwrap.fill(warning, int(figure.get_figwidth() * 14)), color="red", fontsize=7)
    return figure


def profiles(thresholds: np.ndarray, shares: dict[str, tuple], agents: pd.DataFrame) -> Figure:
    figure = Figure((COLUMN, 2.2), layout="constrained")
    styles = add_legend(figure, agents)
    axes = figure.add_subplot(xlabel="return τ", ylabel="share of runs above τ")
    for index, (agent, (share, low, high)) in enumerate(shares.items()):
        axes.plot(thresholds, share, markevery=_staggered(index, len(shares), len(share)), **styles[agent])
        axes.fill_between(thresholds, low, high, color=styles[agent]["color"], alpha=0.12, lw=0)
    return figure


def tasks(cells: pd.DataFrame, table: pd.DataFrame) -> Figure:
    """Each task's return by agent, and how far the noise setting moves it."""
    figure = Figure((PAGE, 0.7 + 0.17 * len(table)), layout="constrained")
    styles = add_legend(figure, cells)
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    for agent, rows in cells.groupby("agent"):
        means = rows.groupby("env_id")["return"].mean()[table.index]
        left.plot(means.to_numpy(), range(len(table)), **styles[agent] | {"linestyle": "", "markersize": 5})
    left.set(xlabel="return, averaged over settings", ylim=(len(table) - 0.4, -0.6))
    left.set_yticks(range(len(table)), table.index)
    left.grid(axis="y", color="0.92")
    right.barh(range(len(table)), table.spread, color="0.6")
    right.set(xlabel="easiest − hardest setting", visible=table.spread.notna().any())
    return figure
