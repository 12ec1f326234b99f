"""Draw the README's and the docs' pictures of the runs in benchmark/results, and print their tables."""

import sys
from pathlib import Path

import pandas as pd
import tyro
from matplotlib.figure import Figure

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _report import figures, findings, verdicts
from _report.results import read_paper, read_runs, summarise
from _shared import ROOT, colour, marker

_RESULTS = ROOT / "benchmark/results"


def _ranking() -> Figure:
    """Our first seed's curves, finished or not, and to their right the paper's means and intervals."""
    runs = read_runs(_RESULTS / "ranking").query("seed == 1")
    paper = read_paper().query("obs == 'state' and env_id == 'walker-run' and noise_std == 8")
    figure = Figure((figures.PAGE, 2.8), layout="constrained")
    ours, theirs = figure.subplots(1, 2, sharey=True, width_ratios=[5, 3])
    styles = figures.add_legend(figure, runs)
    figures.draw_curves(ours, runs.assign(**{"return": 0}), "return", styles)
    ours.set(title="ours, one seed each", xlabel="step", ylabel="return on walker-run, σ = 8")
    for _, cell in paper.sort_values("return", ascending=False).iterrows():
        look = {"color": colour(cell.method), "marker": marker(cell.method), "markersize": 5}
        theirs.errorbar(cell.method, cell["return"], cell.return_ci95, **look)
    theirs.set(title="the paper at 2M steps, with 95% intervals")
    theirs.tick_params(axis="x", labelrotation=45)
    for axes in (ours, theirs):
        axes.grid(axis="y", color="0.92")
    return figure


def _panels(runs: pd.DataFrame, by: str) -> Figure:
    """Return above DF, with a column for each value of `by`."""
    runs = runs[runs.status == "finished"]
    runs = runs.assign(method=runs.agent)  # each variant gets a colour of its own
    figure = Figure((figures.PAGE, 3.8), layout="constrained")
    styles = figures.add_legend(figure, runs, raw=True)
    grid = figure.subplots(2, runs[by].nunique(), sharex="col", sharey="row", squeeze=False)
    for (top, bottom), (name, group) in zip(grid.T, runs.groupby(by), strict=True):
        figures.draw_curves(top, group, "return", styles, bands=False)
        figures.draw_curves(bottom, group, "df", styles, bands=False)
        top.set(title=name, ylabel="return")
        bottom.set(xlabel="step", ylabel="DF")
    return figure


def _filter() -> Figure:
    runs = read_runs(_RESULTS / "filter")
    return _panels(runs.assign(agent=runs.agent.mask(runs.noise == "none", "simsr, no noise")), "env_id")


def _save_verdicts(study: str, *contrasts: tuple[str, str]) -> pd.DataFrame:
    table = verdicts.judge(read_runs(_RESULTS / study), list(contrasts))
    table.to_csv(_RESULTS / study / "findings.csv", index=False)
    return table


def _findings() -> Figure:
    return findings.figure(_save_verdicts("findings").query("verdict != 'untested'"))


def _findings_long() -> Figure:
    """Every seed's own curves, since a mean would hide how far the seeds differ."""
    _save_verdicts("findings-long")
    runs = read_runs(_RESULTS / "findings-long")
    return _panels(runs.assign(panel="seed " + runs.seed.astype(str)), "panel")


def _rank_correlations(comparison: Path) -> pd.DataFrame:
    probed = pd.read_csv(comparison, index_col="encoder")[["return", "df", "state_r2"]]
    arm_means = probed.groupby(lambda run: Path(run).parent).transform("mean")
    tables = {"over all runs": probed, "within arms": probed - arm_means}
    return pd.DataFrame({name: table.corr("spearman")["return"] for name, table in tables.items()}).round(2)[1:]


def _bodies() -> Figure:
    """The contrasts are those that the study's file fixed."""
    no_metric = "simsr --metric-coef 0.0"
    reward_alone = f"{no_metric} --rp-coef 1.0"
    _save_verdicts(
        "bodies",
        ("simsr", no_metric),
        ("simsr --rp-coef 1.0", reward_alone),
        ("simsr", reward_alone),
        ("simsr", "deepmdp --layer-norm"),
    )
    for path in sorted(_RESULTS.glob("bodies/*/bodies/probe/comparison.csv")):
        print(f"{path.parents[2].name}: rank correlations with return", _rank_correlations(path), sep="\n")
    runs = read_runs(_RESULTS / "bodies")
    return _panels(runs.assign(panel=runs.env_id + ", " + runs.noise), "panel")


def _pixels_small() -> Figure:
    """The methods on gray video, above SAC on each background. The study's file sets each method against SAC."""
    runs = read_runs(_RESULTS / "pixels-small")
    on_gray_video = runs[runs.noise == "video-gray"]
    of_sac = runs[runs.method == "sac"]
    others = on_gray_video.agent[on_gray_video.method != "sac"].unique()
    _save_verdicts("pixels-small", *[(other, of_sac.agent.iloc[0]) for other in others])
    print(runs.groupby(["noise", "method"])[["return_over_run", "return_ood", "df_raw"]].mean().round(2))

    rows = {
        "on gray video": on_gray_video.assign(agent=on_gray_video.method),
        "SAC's background": of_sac.assign(agent=of_sac.noise),
    }
    figure = Figure((figures.PAGE, 3.8), layout="constrained")
    for row, (title, group) in zip(figure.subplots(2, 3), rows.items(), strict=True):
        styles = {name: {"label": name, "color": colour(name), "marker": marker(name)} for name in group.agent.unique()}
        for axes, measure in zip(row, ["return", "return_ood", "df"], strict=True):
            figures.draw_curves(axes, group, measure, styles, bands=False)
            axes.set(xlabel="step", ylabel=figures.TITLES[measure], ylim=(0, 1 if measure == "df" else 1000))
        handles, names = row[0].get_legend_handles_labels()
        row[-1].legend(handles, names, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _main(out: Path = ROOT / "docs/img") -> None:
    pictures = {
        "ranking": _ranking,
        "filter": _filter,
        "bodies": _bodies,
        "findings": _findings,
        "findings-long": _findings_long,
        "pixels-small": _pixels_small,
    }
    for name, draw in pictures.items():
        if not (_RESULTS / name).is_dir():
            print(f"benchmark/results has no runs of the {name} study")
            continue
        draw().savefig(out / f"{name}.png", dpi=130)
        cells = summarise(read_runs(_RESULTS / name))
        print(cells[["env_id", "noise", "agent", "seeds", "return", "df"]].round(2).to_string(index=False))


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
