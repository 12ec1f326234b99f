"""One run's page, and several encoders side by side."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from _report.figures import PAGE
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .episodes import Record

_STATE, _NOISE, _BEFORE = "#0072B2", "#D55E00", "0.25"
_NOTE = (
    "R² says what a linear read-out can recover from the latent, however faint it is there. The noise's share of the "
    "variance says how loud it is. Black marks are the untrained encoder's."
)
MEASURES = {
    "return": "return",
    "df": "DF",
    "state_r2": "state R²",
    "noise_r2": "noise R²",
    "noise_share": "noise's share\nof the variance",
    "effective_rank": "effective rank",
}


def _absent(axes: Axes, why: str) -> None:
    axes.text(0.5, 0.5, textwrap.fill(why, 34), ha="center", va="center", color="0.4", transform=axes.transAxes)
    axes.axis("off")


def _labels_of_short_bars(values: pd.Series) -> list[str]:
    return [f"{max(value, 0):.2f}" if value < 0.1 else "" for value in values]


def _kept(axes: Axes, found: dict[str, Any]) -> None:
    def bars(each: dict[str, Any]) -> pd.Series:
        noise = {"NOISE: R²": each["noise_r2"], "NOISE: variance share": each["noise_share"]}
        return pd.Series(each.get("state_r2_by_name", {}) | noise, dtype=float).dropna()

    after = bars(found)
    axes.set_title("What is kept" + ("" if found["state_r2"] is None else f": state R² {found['state_r2']:.2f}"))
    if after.empty:
        return _absent(axes, "The task gives no state, and has no noise.")
    colours = [_NOISE if name.startswith("NOISE") else _STATE for name in after.index]
    drawn = axes.barh(range(len(after)), after.clip(lower=0), color=colours)
    axes.bar_label(drawn, _labels_of_short_bars(after), padding=5)
    if found["untrained"]:
        before = bars(found["untrained"]).reindex(after.index).clip(lower=0)
        axes.plot(before, range(len(after)), "|", color=_BEFORE, mew=1)
    axes.set_yticks(range(len(after)), after.index, fontsize=min(7, 250 / len(after)))
    axes.set(xlim=(0, 1.02), ylim=(len(after) - 0.4, -0.6), xlabel="held-out R², or share")


def _looks(axes: Axes, found: dict[str, Any], record: Record, projected: bool) -> None:
    if "_map" in found:
        frame = record.obs[len(record.obs) // 2, -1].transpose(1, 2, 0)
        side = len(frame)
        axes.imshow(frame, extent=(0, side, side, 0))
        for layer, options in (frame.mean(-1), {"cmap": "gray"}), (found["_map"], {"cmap": "inferno", "alpha": 0.85}):
            axes.imshow(layer, extent=(side + 1, 2 * side + 1, side, 0), vmin=0, **options)
        axes.set(xlim=(0, 2 * side + 1), title="Where it looks, on average")
        if "background_area" in found:
            share, area = found["sensitivity_on_background"], found["background_area"]
            axes.set_title(f"Where it looks: {share:.0%} on the background,\nwhich is {area:.0%} of the frame")
        axes.axis("off")
        return
    moved, size = found["sensitivity"], record.clean.shape[-1]
    axes.bar(range(size), moved[:size], color=_STATE, label="state")
    if len(moved) > size:
        axes.bar(range(size, len(moved)), moved[size:], color=_NOISE, label="noise")
    axes.legend(frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(title="Where it looks", xlabel="input, before the projection" if projected else "input")
    axes.set_ylabel("latent's move per\nstandard deviation")


def _plane(axes: Axes, found: dict[str, Any], record: Record) -> None:
    dots = axes.scatter(found["_plane"][:, 0], found["_plane"][:, 1], c=record.reward, s=2, linewidths=0)
    axes.figure.colorbar(dots, ax=axes, label="reward")
    axes.set_title(f"Effective rank {found['effective_rank']:.1f} of {found['latent_dim']}")
    axes.set(xlabel="first principal component", ylabel="second", xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")


def _histograms(axes: Axes, found: dict[str, Any], where: str) -> None:
    if where not in found["_distances"]:
        return _absent(axes, "Without noise there is no DF." if where == "ID" else "The run has no OOD evaluation.")
    pos, neg = found["_distances"][where]
    bins = np.linspace(0, max(pos.max(), neg.max(), 1e-9), 60).tolist()
    axes.hist(pos, bins, color=_NOISE, alpha=0.7, label="same state, fresh noise")
    axes.hist(neg, bins, color=_STATE, alpha=0.6, label="another state")
    axes.legend(frameon=False)
    df = found["df" if where == "ID" else "df_ood"]
    axes.set(title=f"{where} DF {df:.2f}", xlabel="distance between latents", yticks=[])


def page(title: str, encoders: dict[str, dict[str, Any]], record: Record, projected: bool) -> Figure:
    figure = Figure((1.25 * PAGE, 0.5 + 3.9 * len(encoders)), layout="constrained")
    figure.suptitle(title, fontsize=9)
    figure.supxlabel(textwrap.fill(_NOTE, 150), fontsize=7, color="0.3")
    for part, (name, found) in zip(figure.subfigures(len(encoders), squeeze=False).flat, encoders.items(), strict=True):
        if len(encoders) > 1:
            part.suptitle(f"The {name} encoder", fontweight="bold")
        bottom = ["ID", "OOD" if "OOD" in found["_distances"] else "ID"]
        axes = part.subplot_mosaic([["kept", "looks", "plane"], ["kept", *bottom]], width_ratios=[4, 5, 5])
        _kept(axes["kept"], found)
        _looks(axes["looks"], found, record, projected)
        _plane(axes["plane"], found, record)
        for where in set(bottom):
            _histograms(axes[where], found, where)
    return figure


def side_by_side(table: pd.DataFrame) -> Figure:
    """A panel per measure, and a bar per encoder."""
    shown = [name for name in MEASURES if table[name].notna().any()]
    figure = Figure((1.25 * PAGE, 0.8 + 0.17 * len(table)), layout="constrained")
    grid = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, name in zip(grid, shown, strict=True):
        drawn = axes.barh(range(len(table)), table[name], color=_NOISE if "noise" in name else _STATE)
        axes.bar_label(drawn, _labels_of_short_bars(table[name]), padding=2)
        axes.set(title=MEASURES[name], xlim=None if name in ("return", "effective_rank") else (0, 1))
    grid[0].set_yticks(range(len(table)), table.encoder)
    grid[0].set_ylim(len(table) - 0.4, -0.6)
    return figure
