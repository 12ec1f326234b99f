"""The report's pictures. A method keeps its colour throughout, and its variants differ in line style."""

import itertools
import math
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from _results import half_width
from _shared import colour
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

matplotlib.rcParams |= {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_DASHES = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (9, 2)), (0, (1, 3)), (0, (3, 4))]
TITLES = {
    "return": "return",
    "df": "DF",
    "return_ood": "OOD return",
    "df_ood": "OOD DF",
    "gap": "ID − OOD return",
    "df_isolated": "isolated DF",
    "df_ood_isolated": "isolated OOD DF",
}


def _styles(figure: Figure, table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Each agent's line style. Adds their legend."""
    styles: dict[str, dict[str, Any]] = {}
    for method, agents in table.groupby("method", sort=False).agent.unique().items():
        for agent, dashes in zip(agents, itertools.cycle(_DASHES)):
            styles[agent] = {"color": colour(str(method)), "linestyle": dashes}
    columns = max(1, int(figure.get_figwidth() / (0.85 + 0.08 * max(map(len, styles)))))
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
    figure.set_figheight(figure.get_figheight() + 0.25 * math.ceil(len(styles) / columns))
    return styles


def curves(runs: pd.DataFrame, cells: pd.DataFrame) -> Figure:
    """Each measure against steps for each task of one setting, with intervals over seeds."""
    measures = [name for name in TITLES if name != "gap" and runs[name].notna().any()]
    panels = list(itertools.product(cells.env_id.unique(), measures))
    columns = min(len(panels), len(measures) * max(1, (6 if len(panels) > 8 else 4) // len(measures)))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(8, 3.1 * columns), 3.2 if rows == 1 else 2.3 * rows), layout="constrained")
    styles = _styles(figure, cells)
    for index, (task, measure) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, title=task, xlabel="step", ylabel=TITLES[measure])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for agent, seeds in runs[(runs.env_id == task) & runs[measure].notna()].groupby("agent").curve:
            steps = sorted(set.intersection(*(set(curve["step"]) for curve in seeds)))
            values = np.array([np.interp(steps, curve["step"], curve[measure]) for curve in seeds])
            mean = values.mean(axis=0)
            axes.plot(steps, mean, marker="o" if len(steps) == 1 else "", **styles[agent])
            if len(values) > 1:
                margin = half_width(values.std(axis=0, ddof=1), len(values))
                axes.fill_between(steps, mean - margin, mean + margin, color=styles[agent]["color"], alpha=0.12, lw=0)
    return figure


def lines(results: dict[str, pd.DataFrame], x: str) -> Figure:
    """A panel per measure: each agent's mean against the noise's level or dimension."""
    figure = Figure((max(9, 4 * len(results)), 3.4), layout="constrained")
    styles = _styles(figure, pd.concat(results.values()))
    for axes, (measure, table) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for index, (agent, points) in enumerate(table.sort_values(x).groupby("agent")):
            nudge = (table[x].max() / table[x].min()) ** (0.008 * (index - (len(styles) - 1) / 2))  # parts the bars
            axes.errorbar(points[x] * nudge, points["mean"], points.ci95, marker="o", elinewidth=0.7, **styles[agent])
        axes.set(
            xscale="log", xlabel="noise level σ" if x == "noise_std" else "noise dimension m", ylabel=TITLES[measure]
        )
        axes.set_xticks(ticks := sorted(table[x].unique()), [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    return figure


def bars(results: dict[str, pd.DataFrame]) -> Figure:
    """A row of panels per measure, a column per setting, and a bar per agent."""
    everything = pd.concat(results.values())
    settings, agents = list(everything.setting.unique()), list(everything.agent.unique())
    size = 2.5 + max(4, 2.2 * len(settings)), len(results) * (1 + 0.24 * len(agents))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(results), len(settings), squeeze=False, sharex="row", sharey=True)
    for row, (measure, table) in zip(grid, results.items(), strict=True):
        for axes, setting in zip(row, settings, strict=True):
            shown = table[table.setting == setting]
            if shown.empty:
                axes.text(0.5, 0.5, "not measured", ha="center", color="0.5", transform=axes.transAxes)
            else:
                places, colours = [agents.index(agent) for agent in shown.agent], [colour(m) for m in shown.method]
                axes.barh(places, shown["mean"], xerr=shown.ci95, color=colours, ecolor="0.55")
            axes.set(title=setting, xlabel=TITLES[measure], ylim=(len(agents) - 0.4, -0.6))
            axes.set_yticks(range(len(agents)), agents)
    return figure


def tasks(cells: pd.DataFrame, table: pd.DataFrame) -> Figure:
    """Each task's return by agent, and how far the noise setting moves it."""
    figure = Figure((9, 1.2 + 0.26 * len(table)), layout="constrained")
    styles, (left, right) = _styles(figure, cells), figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    for agent, rows in cells.groupby("agent"):
        means = rows.groupby("env_id")["return"].mean()[table.index]
        left.plot(means.to_numpy(), range(len(table)), "o", color=styles[agent]["color"], alpha=0.8)
    left.set(xlabel="return, averaged over settings", ylim=(len(table) - 0.4, -0.6))
    left.set_yticks(range(len(table)), table.index)
    left.grid(axis="y", color="0.92")
    right.barh(range(len(table)), table.spread, color="0.6")
    right.set(xlabel="easiest − hardest setting", visible=table.spread.notna().any())
    return figure
